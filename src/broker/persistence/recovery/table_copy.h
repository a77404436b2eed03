#pragma once

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"

namespace pssp::recovery {

// Copies what can be read of every table that is not rebuilt from the messages, into an empty database of the
// same version. A row that breaks a constraint, such as a grant whose principal is lost, is left out.
void copy_plain_tables(Source& source, store::Database& output, Findings& lost);

}  // namespace pssp::recovery
