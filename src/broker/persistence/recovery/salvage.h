#pragma once

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/leap.h"
#include "broker/persistence/recovery/source.h"

namespace pssp::recovery {

struct Salvaged {
  Findings damage;  // In the source, as verify words it.
  Findings lost;    // What that has cost.
  uint64_t messages = 0;
  Leap leap;
};

// Writes all that is sound to a new file, which appears whole or not at all. Each cursor gets a GAP for what
// it was owed and has lost. `actor` is for the audit trail.
Salvaged salvage(Source& source, const std::string& output_path, const std::string& actor);

}  // namespace pssp::recovery
