#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/store/postings.h"
#include "broker/persistence/store/producer_marks.h"
#include "broker/persistence/store/row_table.h"
#include "broker/persistence/store/topic_table.h"

namespace pssp::store {

// Every retained QoS 1 message, in offset order: sealed segments that are indexed on disk, then a tail that
// is indexed in memory. Writing is in log.cpp and searching in log_search.cpp.
class Log {
 public:
  // The messages of one commit. They are numbered as they are added; unless their transaction commits, the
  // numbers are taken back when this dies. There is one at a time.
  class Append {
   public:
    // What a record adds to its content, at most.
    static constexpr size_t kRecordOverheadBytes = 32;

    // `expected_bytes` only sizes the buffers.
    Append(Log& log, uint64_t unix_us, size_t expected_bytes);
    Append(const Append&) = delete;
    Append& operator=(const Append&) = delete;
    ~Append();

    // Finds or adds it. Null if it is new and there are `max_topics` already.
    std::optional<TopicId> topic(std::string_view name, size_t max_topics = UINT32_MAX);
    // Returns the message's sequence.
    uint64_t add(TopicId topic, std::string_view content, bool has_headers, uint32_t expiry_seconds);
    // After all the messages, of which there is at least one.
    void add(const Mark& mark) { rows_.back()->add(mark); }

    // Once the transaction has committed, the log has the messages. This must live until then.
    void write(Transaction& transaction);

    std::span<const Posting> postings() const { return postings_; }

   private:
    Log& log_;
    uint64_t unix_us_;
    size_t expected_bytes_;
    size_t topics_before_;
    std::vector<std::shared_ptr<Row>> rows_;
    std::vector<Posting> postings_;
    bool committed_ = false;
  };

  // Replays the tail. Throws Damage if that, or what numbers new messages, is damaged.
  Log(Database& database, const Options& options);

  // The first offset that is retained, and the next that will be given.
  Offset begin() const { return segments_.empty() ? state_.tail_offset : segments_.front().first_offset; }
  Offset end() const { return state_.tail_offset + tail_.size(); }
  uint64_t bytes() const { return sealed_bytes_ + tail_bytes_; }
  const TopicTable& topics() const { return topics_; }
  const std::deque<Segment>& segments() const { return segments_; }
  ProducerMarks& marks() { return marks_; }

  // ---- Writing

  // Whether the tail has reached a segment's size or `max_bytes`, or has a message from before
  // `stored_before`.
  bool is_tail_ripe(uint64_t max_bytes, uint64_t stored_before_unix_us) const;
  // Makes a segment of the tail, if there is one, in a transaction of its own.
  void seal();
  void drop_oldest_segment(Transaction& transaction);
  // Makes new offsets and sequences start at `offset`. A sequence never exceeds its message's offset, so
  // this passes every number that a log which had not reached `offset` can have given.
  void skip_to(Offset offset);

  // ---- Searching

  // Appends, in offset order, up to `limit` postings at or after `from` whose topics match. The work is
  // bounded, so it may stop early, even with none. Returns the offset to go on from: end() once there are no
  // more.
  Offset scan(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out);
  // The same for one topic. It stops only at `limit` or the end.
  Offset scan(TopicId topic, Offset from, size_t limit, std::vector<Posting>& out);

  // Valid until the next search.
  std::span<const Posting> postings_of(const Segment& segment) { return postings_.all(segment); }

  // The row that holds a retained offset, valid until the next call; null if it is damaged.
  const RowPtr& row_of(Offset offset) { return rows_.find(offset); }

  // Totals of the work done, for callers that pace themselves.
  uint64_t rows_loaded() const { return rows_.loads(); }
  uint64_t postings_examined() const { return postings_examined_ + postings_.examined(); }

  // The first retained message that was stored at or after this time, or end().
  Offset find_time(uint64_t unix_us);
  // Null if it is not retained, or was never given.
  std::optional<Posting> find_sequence(TopicId id, uint64_t sequence);

 private:
  struct State {
    Offset tail_offset = 0;
    SegmentId next_segment = 0;
    SegmentId counters_from_segment = 0;
    uint64_t sequence_floor = 0;
  };

  using SegmentIterator = std::deque<Segment>::const_iterator;

  void load_segments();
  void replay_tail();
  void write_state(Transaction& transaction, const State& state);
  void add_to_tail(const Posting& posting);
  void add_to_tail(const RowPtr& row);
  uint64_t write_postings(const Segment& segment);
  void clear_tail(const Segment& sealed_as);

  SegmentIterator first_segment_ending_after(Offset offset) const;
  SegmentIterator find_segment(SegmentId id) const;
  std::optional<std::vector<TopicId>> few_topics_matching(std::string_view filter, Offset from);
  Offset scan_topics(std::span<const TopicId> topics, Offset from, size_t limit, std::vector<Posting>& out);
  Offset scan_every_topic(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out);
  void scan_segments(TopicId topic, Offset from, size_t max_size, std::vector<Posting>& out);
  TopicRun chained_run(SegmentId segment, TopicId topic);

  Database& database_;
  Options options_;
  TopicTable topics_;
  RowTable rows_;
  PostingsTable postings_;
  ProducerMarks marks_;
  State state_;
  std::deque<Segment> segments_;
  uint64_t sealed_bytes_ = 0;
  uint64_t postings_examined_ = 0;

  std::vector<Posting> tail_;
  std::vector<uint32_t> next_of_topic_;  // For each of tail_, the index of its topic's next.
  std::vector<TopicId> tail_topics_;
  uint64_t tail_bytes_ = 0;
  uint64_t tail_since_unix_us_ = 0;
  uint64_t last_stored_unix_us_ = 0;
};

}  // namespace pssp::store
