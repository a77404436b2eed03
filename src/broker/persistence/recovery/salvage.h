#pragma once

#include "broker/persistence/recovery/rebuild.h"

namespace pssp::recovery {

// Writes all that is sound to one new file, which appears whole or not at all and is restored like a backup.
// `actor` is for the audit trail.
Rebuilt salvage(Source& source, const std::string& output_path, const std::string& actor);

}  // namespace pssp::recovery
