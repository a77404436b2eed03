#pragma once

#include "broker/persistence/recovery/erasure_history.h"
#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/leap.h"
#include "broker/persistence/recovery/source.h"

namespace pssp::recovery {

struct Rebuilt {
  Findings damage;  // In the source, as verify words it.
  Findings lost;    // What that has cost.
  uint64_t messages = 0;
  Leap leap;
  size_t repeated_erasures = 0;
};

struct RebuildOrder {
  std::string path;             // Of an empty file.
  bool uses_folder = false;     // A database to serve from. Otherwise one file, like a backup.
  store::Offset leap_past = 0;  // Besides the source's own end.
  std::string actor;            // These two are for the audit trail.
  std::string action;
  std::vector<RecordedErasure> erasures;  // Those that the source does not know are repeated.
};

// Writes all that is sound in the source, whatever its schema, to a database of the present schema with a new
// key. Each cursor gets a GAP for what it was owed and has lost. The result is synced, and needs no WAL.
Rebuilt rebuild(Source& source, const RebuildOrder& order);

}  // namespace pssp::recovery
