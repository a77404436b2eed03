#pragma once

#include <span>
#include <string>
#include <vector>

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/erasure.h"

namespace pssp::recovery {

struct RecordedErasure {
  std::string actor;
  store::Erasure erasure;
};

// The sound ones, pending or finished, in the order of their IDs.
std::vector<RecordedErasure> read_erasures(Source& source, Findings& findings);

// For a database that has its plain tables, but no messages yet. Each of `others` that it does not know
// becomes pending in it, and takes its retained values and dead letters at once. Returns how many those were.
//
// `all` is given every erasure of either kind, with which the caller blanks the messages. The broker then
// tells the cursors, as for any pending erasure.
size_t repeat_erasures(store::Database& database, std::span<const RecordedErasure> others,
                       store::ErasureSet& all, Findings& lost);

}  // namespace pssp::recovery
