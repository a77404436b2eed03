#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/store/postings.h"
#include "broker/persistence/store/producer_marks.h"
#include "broker/persistence/store/row_table.h"

namespace pssp::recovery {

// Fills an empty log from rows that keep their offsets, and derives the index, counters and producer marks
// from them. A segment ends at every hole, so what was lost is simply not retained.
class LogBuilder {
 public:
  explicit LogBuilder(store::Database& database) : database_(database) {}

  // In offset order.
  void add(const store::Row& row);
  // Seals what was added. Other transactions may follow.
  void seal();
  // `names` is by topic ID, and empty where a name is lost.
  void finish(const std::vector<std::string>& names, store::Offset end);

 private:
  struct Topic {
    uint64_t last_sequence = 0;
    store::SegmentId last_segment = 0;
  };

  store::Database& database_;
  store::RowTable rows_{database_, 0};
  store::ProducerMarks marks_{database_};
  std::optional<store::Transaction> transaction_;  // One for each segment.
  store::Segment segment_;
  std::vector<store::Posting> postings_;
  std::vector<Topic> topics_;
};

}  // namespace pssp::recovery
