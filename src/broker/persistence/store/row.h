#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "broker/persistence/store/types.h"
#include "common/base/byte_buffer.h"

namespace pssp::store {

// What a record says of how its message was published.
struct Traits {
  bool retain = false;         // Its publisher asked for it to be retained.
  bool is_last_value = false;  // It became its topic's retained value, by that or by a rule.
  bool is_qos2 = false;
  // For a dead letter, its original's offset. Otherwise a hash of the MQTT session that published it, or 0.
  uint64_t origin = 0;
};

// A stored message. `content` is a view into its Row.
struct Record {
  Offset offset = 0;
  TopicId topic = 0;
  uint64_t sequence = 0;
  uint64_t stored_unix_us = 0;
  uint32_t expiry_seconds = 0;  // 0: never.
  bool has_headers = false;
  std::string_view content;  // wire::Content::encoded
  Traits traits;
  // It was erased before a backup or a restore copied it. Its content is its topic, and then zeros.
  bool is_blank = false;

  uint64_t stored_unix_ms() const { return stored_unix_us / 1000; }
  Posting posting() const {
    const uint64_t expires = expiry_seconds == 0 ? 0 : stored_unix_ms() + uint64_t{expiry_seconds} * 1000;
    return {offset, topic, static_cast<uint32_t>(content.size()), expires};
  }
};

// A secret number of one database, which seeds the checksum of each of its rows. So neither another
// database's files nor anything in a payload can pass for them.
enum class LogKey : uint64_t {};

// The start of every row in a file. A row without records is a trailer, which ends a commit (notes.h).
struct RowHeader {
  static constexpr size_t kBytes = 40;

  uint32_t bytes = 0;     // Of the whole row.
  SegmentId segment = 0;  // It was written for this one, which tells it from rows left in a reused file.
  uint32_t records = 0;
  Offset first_offset = 0;
  uint64_t stored_unix_us = 0;

  bool is_trailer() const { return records == 0; }

  // Null unless `bytes` start with something that looks like a header. Only is_sound_row() tells for sure.
  static std::optional<RowHeader> read(std::string_view bytes);
  // Fills in the first kBytes of `row`, whose body is complete.
  void write(ByteBuffer& row, LogKey key) const;
};

// `row` is as long as its header says.
bool is_sound_row(std::string_view row, LogKey key);
// Where the next header may start, at or after `from`; npos if nowhere.
size_t find_row_start(std::string_view bytes, size_t from);

class Row;
using RowPtr = std::shared_ptr<const Row>;

// Messages with consecutive offsets and one stored time, under one checksum. Once it is finished it is
// immutable, and the cores share it.
class Row {
 public:
  // What a record adds to its content, at most.
  static constexpr size_t kRecordOverheadBytes = 32;

  // Starts an empty row with room for `capacity_bytes` of records.
  Row(Offset first_offset, uint64_t stored_unix_us, size_t capacity_bytes);

  // The row that `bytes` start with. Null if it is damaged, cut short or a trailer.
  static RowPtr parse(std::string_view bytes, LogKey key);
  // Every sound row of messages in `bytes`, whatever lies between them.
  static std::vector<RowPtr> parse_all(std::string_view bytes, LogKey key);

  // A record's offset and time are the row's to give.
  void add(const Record& record);
  void finish(SegmentId segment, LogKey key);

  Offset first_offset() const { return first_offset_; }
  Offset end_offset() const { return first_offset_ + starts_.size(); }
  bool holds(Offset offset) const { return offset - first_offset_ < starts_.size(); }
  uint64_t stored_unix_us() const { return stored_unix_us_; }
  // As in a file, header included.
  std::string_view bytes() const { return bytes_.view(); }
  size_t memory_bytes() const {
    return sizeof(Row) + bytes_.capacity() + starts_.capacity() * sizeof(uint32_t);
  }

  Record record(Offset offset) const;

 private:
  Offset first_offset_;
  uint64_t stored_unix_us_;
  ByteBuffer bytes_;
  std::vector<uint32_t> starts_;  // Of each record in bytes_.
};

}  // namespace pssp::store
