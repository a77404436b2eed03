#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/recovery/catalog.h"
#include "broker/persistence/store/segment_builder.h"

namespace pssp::recovery {

// The table in which a backup or a salvaged file holds its rows. Having it is what makes a file one of those.
inline constexpr const char* kCreateRowTable =
    "CREATE TABLE log (first_offset INTEGER PRIMARY KEY, data BLOB NOT NULL)";

// Fills an empty log from rows that keep their offsets, and derives the index and the counters from them.
// What was lost is simply not retained, like what had been thinned out.
class LogBuilder {
 public:
  // The rows go into files on `disk`, or if that is null into the database itself.
  LogBuilder(store::Database& database, store::Disk* disk);

  // In offset order. A row that follows a whole segment is not carried, whatever `is_carried` says.
  void add(const store::Row& row, bool is_carried);
  // Closes what was added. Other transactions may follow.
  void close_segment();
  // New offsets and sequences will start at `next_offset`.
  void finish(const Catalog& catalog, store::Offset next_offset);

 private:
  void begin_segment(bool is_carried);

  const store::Options sizes_{};
  store::Database& database_;
  store::Disk* disk_;
  store::LogKey key_;
  std::optional<store::Transaction> transaction_;  // One for each segment.
  std::optional<store::SegmentBuilder> builder_;
  store::SegmentId last_segment_ = 0;
  bool has_whole_segment_ = false;
  // By topic: its last sequence, and the last closed segment that has it.
  std::vector<store::SegmentBuilder::RunEnd> topics_;
};

}  // namespace pssp::recovery
