#pragma once

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"

namespace pssp::recovery {

struct Verdict {
  Findings damage;
  uint64_t messages = 0;  // Those that are sound.
  size_t topics = 0;
  size_t cursors = 0;

  bool is_sound() const { return damage.count() == 0; }
};

// Checks SQLite's own structure, every checksum, and that the tables agree with each other.
Verdict verify(Source& source);

}  // namespace pssp::recovery
