#pragma once

#include <memory>
#include <vector>

#include "broker/persistence/store/types.h"
#include "common/base/byte_buffer.h"

namespace pssp::store {

// A stored message. `content` is a view into its Row.
struct Record {
  Offset offset = 0;
  TopicId topic = 0;
  uint64_t sequence = 0;
  uint64_t stored_unix_us = 0;
  uint32_t expiry_seconds = 0;  // 0: never.
  bool has_headers = false;
  std::string_view content;  // wire::Content::encoded

  Posting posting() const {
    const uint64_t expires =
        expiry_seconds == 0 ? 0 : stored_unix_us / 1000 + uint64_t{expiry_seconds} * 1000;
    return {offset, topic, static_cast<uint32_t>(content.size()), expires};
  }
};

// The highest publishId that a producer has stored.
struct Mark {
  int64_t principal = 0;
  std::string_view producer_id;
  uint64_t publish_id = 0;
};

// Consecutive messages of one commit, packed into one blob. Once finished it is immutable, and the cores
// share it.
class Row {
 public:
  // Starts an empty row with room for `capacity_bytes`.
  Row(Offset first_offset, uint64_t stored_unix_us, size_t capacity_bytes);

  // Null if the blob is damaged.
  static std::shared_ptr<const Row> parse(Offset first_offset, std::string_view blob);

  // Records come first, then marks, then finish(). A record's offset and time are the row's to give.
  void add(const Record& record);
  void add(const Mark& mark);
  void finish();

  Offset first_offset() const { return first_offset_; }
  Offset end_offset() const { return first_offset_ + starts_.size(); }
  bool holds(Offset offset) const { return offset - first_offset_ < starts_.size(); }
  uint64_t stored_unix_us() const { return stored_unix_us_; }
  std::string_view blob() const { return blob_.view(); }
  size_t memory_bytes() const {
    return sizeof(Row) + blob_.capacity() + starts_.capacity() * sizeof(uint32_t);
  }

  Record record(Offset offset) const;
  std::vector<Mark> marks() const;

 private:
  Offset first_offset_;
  uint64_t stored_unix_us_;
  ByteBuffer blob_;
  std::vector<uint32_t> starts_;  // Of each record in the blob.
  size_t records_end_ = 0;
};

using RowPtr = std::shared_ptr<const Row>;

// A record and what keeps it alive.
struct Message {
  RowPtr row;
  Record record;
};

}  // namespace pssp::store
