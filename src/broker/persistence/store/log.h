#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/store/layout.h"
#include "broker/persistence/store/log_files.h"
#include "broker/persistence/store/postings.h"
#include "broker/persistence/store/topic_table.h"

namespace pssp::store {

// The index of every retained QoS 1 message, in offset order: carried segments, then whole segments, which
// are both indexed in SQLite, then a tail that is indexed in memory. It speaks only of durable messages, and
// reads none of them: see RowCache for that, and LogWriter for adding to it.
//
// Changes are in log.cpp, and searches in log_search.cpp.
class Log {
 public:
  // Where a message's row is.
  struct Place {
    FileId file;
    Chunk chunk;
  };

  // Loads the segments; the tail is empty until it is replayed. Throws Damage.
  Log(Database& database, LogFiles& files, const Options& options);

  // From begin() on, only lapsed messages are missing, and new cursors start no earlier. Before it there are
  // only carried messages. end() is the offset after the last.
  Offset begin() const;
  Offset end() const { return state_.tail_offset + tail_.size(); }
  // What retention.max_bytes bounds, and the part of it that is carried.
  uint64_t bytes() const { return segment_bytes_ + tail_segment_.row_bytes; }
  uint64_t carried_bytes() const { return carried_bytes_; }
  TopicTable& topics() { return topics_; }
  const TopicTable& topics() const { return topics_; }
  const std::deque<Segment>& segments() const { return segments_; }
  // Null if there is none.
  const Segment* find_segment(SegmentId id) const;
  const Segment* segment_before(SegmentId id) const;
  const Segment* oldest_whole_segment() const;
  // The first segment that ends after `offset`, or else tail().
  const Segment& segment_at(Offset offset) const;

  // ---- The tail

  // The tail, described as the segment that it would be if it were closed now, but without its index's size.
  const Segment& tail() const { return tail_segment_; }
  const Layout& tail_layout() const { return tail_layout_; }
  std::span<const Posting> tail_postings() const { return tail_; }
  size_t tail_messages() const { return tail_.size(); }
  uint64_t last_stored_unix_us() const { return last_stored_unix_us_; }
  // New sequences are above it.
  uint64_t sequence_floor() const { return state_.sequence_floor; }

  // `row` follows end(), and is durable at `position` of the tail's file.
  void add_to_tail(const TailFile& file, const Row& row, uint64_t position);
  // Makes a segment of the tail, which is not empty. SQLite must have all of its topics.
  void close_tail(Transaction& transaction, uint64_t file_bytes);
  // Makes new offsets and sequences start at `offset`. The tail is empty. A sequence never exceeds its
  // message's offset, so this passes every number that a log which had not reached `offset` can have given.
  void skip_to(Transaction& transaction, Offset offset);

  // ---- Removing and compacting segments. The caller releases the files that these stop naming.

  // While retention works on the oldest whole segment, begin() is at its end, so that no new cursor enters
  // it.
  void set_oldest_condemned(bool is_condemned) { is_oldest_condemned_ = is_condemned; }
  // The segment is a carried one, the oldest whole one, or one that no chain needs.
  void remove(Transaction& transaction, SegmentId id);
  // The same rows, in another file.
  void move_to_file(Transaction& transaction, SegmentId id, FileId file, uint64_t file_bytes,
                    const Layout& layout);
  // Takes the place of segments that this transaction has removed. `postings` are in the order of their
  // topics, and then of their offsets.
  void add_carried(Transaction& transaction, Segment segment, std::span<const Posting> postings,
                   const Layout& layout);
  // Takes the place of the segment with its ID, of whose messages it has only `survivors`. Both lists are in
  // order. `links` are the topics that keep their run even if it has no posting left.
  void thin(Transaction& transaction, Segment segment, std::span<const Posting> survivors,
            std::span<const TopicId> links, const Layout& layout);
  // Rises whenever a segment is thinned or removed.
  uint64_t removals() const { return removals_; }

  // ---- Searching

  // Appends, in offset order, up to `limit` postings at or after `from` whose topics match. The work is
  // bounded, so it may stop early, even with none. Returns the offset to go on from: end() once there are no
  // more.
  Offset scan(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out);
  // The same for one topic. It stops only at `limit` or the end.
  Offset scan(TopicId topic, Offset from, size_t limit, std::vector<Posting>& out);
  // Valid until the next search.
  std::span<const Posting> postings_of(const Segment& segment) { return postings_.all(segment); }
  // The topics that have a run in the segment, in order.
  std::vector<TopicId> topics_of(const Segment& segment);
  // Whether the topic's chain goes on from this segment to an earlier one.
  bool is_link(const Segment& segment, TopicId topic);
  // Whether the index has a message of the topic, or one is on its way.
  bool has_message(TopicId id);
  // A total of the work done, for callers that spend from a budget.
  uint64_t postings_examined() const { return postings_examined_ + postings_.examined(); }

  // Null if the message is not retained, or its row was lost to damage.
  std::optional<Place> place_of(Offset offset);
  // Of a retained message.
  uint64_t stored_unix_us(Offset offset);
  // The first retained message that was stored at or after this time, or end().
  Offset find_time(uint64_t unix_us);
  // Null if it is in no whole segment nor in the tail.
  std::optional<Posting> find_sequence(TopicId id, uint64_t sequence);

 private:
  struct State {
    Offset tail_offset = 0;
    SegmentId next_segment = 0;  // Above every segment's ID, and no higher than the tail's.
    SegmentId counters_from_segment = 0;
    uint64_t sequence_floor = 0;
  };

  using SegmentIterator = std::deque<Segment>::const_iterator;

  void load_segments(LogFiles& files);
  void write_state(Transaction& transaction, const State& state);
  uint64_t write_tail_postings(const Segment& segment);
  void write_segment(Transaction& transaction, Segment segment, const Layout& layout);
  void insert_in_memory(const Segment& segment);
  void clear_tail(SegmentId closed_as);
  void count_carried_runs(std::span<const TopicId> topics, int change);
  const Layout& layout_of(const Segment& segment);

  SegmentIterator first_whole_segment() const;
  SegmentIterator first_segment_ending_after(Offset offset) const;
  std::optional<std::vector<TopicId>> few_topics_matching(std::string_view filter, Offset from);
  Offset scan_topics(std::span<const TopicId> topics, Offset from, size_t limit, std::vector<Posting>& out);
  Offset scan_every_topic(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out);
  void scan_segments(TopicId topic, Offset from, size_t max_size, std::vector<Posting>& out);
  // Null where the chain ends.
  std::optional<TopicRun> chained_run(SegmentId id, TopicId topic);

  Database& database_;
  const Options& options_;
  TopicTable topics_;
  PostingsTable postings_;
  State state_;
  std::deque<Segment> segments_;
  uint64_t segment_bytes_ = 0;
  uint64_t carried_bytes_ = 0;
  bool is_oldest_condemned_ = false;
  uint64_t removals_ = 0;
  // A cache. Compaction gives a segment another file, and a file is reused for another segment.
  using LayoutKey = std::pair<SegmentId, FileId>;
  std::map<LayoutKey, Layout> layouts_;
  std::deque<LayoutKey> layouts_by_age_;
  StoredTime last_asked_time_;  // Counting a backlog asks about one message after another.
  uint64_t postings_examined_ = 0;

  Segment tail_segment_;
  Layout tail_layout_;
  std::vector<Posting> tail_;
  std::vector<uint32_t> next_of_topic_;  // For each of tail_, the index of its topic's next.
  std::vector<TopicId> tail_topics_;
  uint64_t last_stored_unix_us_ = 0;
};

}  // namespace pssp::store
