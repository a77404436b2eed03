#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "broker/persistence/store/log.h"
#include "broker/persistence/store/notes.h"

namespace pssp::store {

// The messages of one commit, which are numbered as they are added. LogWriter::begin_append() makes it, and
// it must then go to LogWriter::write() unless it is empty.
class Append {
 public:
  // `expected_bytes` only sizes the buffers.
  Append(Log& log, Offset first_offset, uint64_t unix_us, size_t row_bytes, size_t expected_bytes)
      : log_(&log),
        end_offset_(first_offset),
        unix_us_(unix_us),
        row_bytes_(row_bytes),
        expected_bytes_(expected_bytes) {}

  // For a name that the log does not have. A message on it must follow. `creator` is as TopicNote's.
  TopicId add_topic(std::string_view name, int64_t creator);
  // Finds or adds a topic of the broker's own, which no limit applies to.
  TopicId own_topic(std::string_view name);
  // Returns the message's sequence.
  uint64_t add(TopicId topic, std::string_view content, bool has_headers, uint32_t expiry_seconds,
               const Traits& traits = {});
  // The offset that the next message will have, and the time that all of them have.
  Offset end_offset() const { return end_offset_; }
  uint64_t unix_us() const { return unix_us_; }
  Trailer& notes() { return trailer_; }

  bool empty() const { return rows_.empty(); }

 private:
  friend class LogWriter;

  // Undoes the numbering of a commit that failed. Later commits must have been taken back already.
  void take_back();

  Log* log_;
  Offset end_offset_;
  uint64_t unix_us_;
  size_t row_bytes_;
  size_t expected_bytes_;
  std::vector<std::shared_ptr<Row>> rows_;
  Trailer trailer_;
  std::vector<TopicId> new_topics_;
};

}  // namespace pssp::store
