#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/store/database.h"
#include "common/base/byte_buffer.h"

// The index of closed segments: for each segment and topic, where the topic's messages are. Entries are
// packed into small blobs keyed by segment and first topic, so closing a segment appends a few dozen rows and
// a look-up reads one.
namespace pssp::store {

// A closed stretch of the log: one file, and its index.
struct Segment {
  SegmentId id = 0;
  Offset first_offset = 0;
  Offset end_offset = 0;
  uint64_t last_stored_unix_us = 0;
  uint64_t bytes = 0;  // Its rows and its index, which is what counts towards retention.max_bytes.
  uint64_t first_stored_unix_us = 0;
  FileId file = 0;
  uint64_t file_bytes = 0;  // With trailers and padding.
  uint64_t row_bytes = 0;
  // It holds only what was carried over when its time had come, so its offsets are sparse. Carried segments
  // come before all others. They are in no topic's chain, and their runs have no sequence.
  bool is_carried = false;
  // A whole segment that lacks messages which had lapsed. Its postings say their sequences.
  bool is_thinned = false;
  bool has_expiry = false;  // One of its messages has.

  OffsetRange offsets() const { return {first_offset, end_offset}; }
};

// Adds or replaces its row in SQLite, inside a transaction.
void write_segment_row(Database& database, const Segment& segment);

// A posting of a whole segment, with its message's sequence.
struct Indexed {
  Posting posting;
  uint64_t sequence = 0;
};

// One topic in one segment. Thinning may leave it without a posting, as a link in its topic's chain.
struct TopicRun {
  TopicId topic = 0;
  uint64_t last_sequence = 0;
  // The segment before that has this topic, or 0. A reader follows these, and so skips the segments between.
  SegmentId previous_segment = 0;
  std::string_view packed;  // Valid until the PostingsTable is next used.

  // Appends the postings at or after `from`, until `out` has `max_size`.
  void unpack(const Segment& segment, Offset from, size_t max_size, std::vector<Posting>& out) const;
  // All of them. In a carried segment the sequences mean nothing.
  std::vector<Indexed> unpack_with_sequences(const Segment& segment) const;
};

// Writes one segment's postings, inside a transaction.
class PostingsWriter {
 public:
  PostingsWriter(Database& database, const Segment& segment) : database_(database), segment_(segment) {}

  // Topics come in rising order, each after its postings, which come in offset order.
  // A thinned segment also needs to know by how much each one's sequence is below its run's last.
  void add_posting(const Posting& posting, uint64_t sequences_before_last = 0);
  void end_topic(TopicId topic, uint64_t last_sequence, SegmentId previous_segment);
  // Returns the bytes written in all.
  uint64_t finish();

 private:
  void write_blob();

  Database& database_;
  const Segment& segment_;
  ByteBuffer blob_;
  ByteBuffer run_;
  TopicId first_topic_ = 0;
  TopicId last_topic_ = 0;
  Offset last_offset_ = segment_.first_offset;
  uint64_t bytes_ = 0;
};

// Readers throw Damage.
class PostingsTable {
 public:
  explicit PostingsTable(Database& database) : database_(database) {}

  std::optional<TopicRun> find(SegmentId segment, TopicId topic);
  void for_each_run(SegmentId segment, const std::function<void(const TopicRun&)>& visit);

  // All of a segment's postings, in offset order. Valid until the next call.
  std::span<const Posting> all(const Segment& segment);

  void erase(SegmentId segment);

  // Roughly how many entries have been read, with each look-up counted as the entries that it is worth.
  uint64_t examined() const { return examined_; }

 private:
  struct Unpacked {
    SegmentId segment = 0;
    std::vector<Posting> postings;
  };

  Database& database_;
  ByteBuffer blob_;
  std::array<Unpacked, 4> recent_;
  size_t next_to_replace_ = 0;
  uint64_t examined_ = 0;
};

}  // namespace pssp::store
