#include "broker/persistence/store/log.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::store {

// Stored times never fall, even when the clock does, so that they can be searched.
Log::Append::Append(Log& log, uint64_t unix_us, size_t expected_bytes)
    : log_(log),
      unix_us_(std::max(unix_us, log.last_stored_unix_us_)),
      expected_bytes_(expected_bytes),
      topics_before_(log.topics_.size()) {}

Log::Append::~Append() {
  if (committed_) return;
  for (const Posting& posting : postings_) --log_.topics_[posting.topic].last_sequence;
  log_.topics_.truncate(topics_before_);
}

std::optional<TopicId> Log::Append::topic(std::string_view name, size_t max_topics) {
  const std::optional<TopicId> known = log_.topics_.find(name);
  if (known || log_.topics_.size() >= max_topics) return known;
  return log_.topics_.add(name);
}

uint64_t Log::Append::add(TopicId topic, std::string_view content, bool has_headers,
                          uint32_t expiry_seconds) {
  uint64_t& last_sequence = log_.topics_[topic].last_sequence;
  last_sequence = std::max(last_sequence, log_.state_.sequence_floor) + 1;
  const Record record{
      log_.end() + postings_.size(), topic, last_sequence, unix_us_, expiry_seconds, has_headers, content};

  const size_t record_bytes = content.size() + kRecordOverheadBytes;
  const size_t row_bytes = log_.options_.row_bytes;
  if (rows_.empty() || rows_.back()->blob().size() + record_bytes > row_bytes) {
    const size_t capacity = std::max(record_bytes, std::min(expected_bytes_, row_bytes));
    rows_.push_back(std::make_shared<Row>(record.offset, unix_us_, capacity));
  }
  expected_bytes_ -= std::min(expected_bytes_, record_bytes);
  rows_.back()->add(record);
  postings_.push_back(record.posting());
  return record.sequence;
}

void Log::Append::write(Transaction& transaction) {
  log_.topics_.write_from(topics_before_);
  for (const auto& row : rows_) {
    row->finish();
    log_.rows_.insert(*row);
  }
  transaction.after_commit([this] {
    committed_ = true;
    for (const auto& row : rows_) log_.add_to_tail(row);
    for (const Posting& posting : postings_) log_.add_to_tail(posting);
  });
}

Log::Log(Database& database, const Options& options)
    : database_(database),
      options_(options),
      topics_(database),
      rows_(database, options.row_cache_bytes),
      postings_(database),
      marks_(database) {
  {
    Query query = database_.query(
        "SELECT tail_offset, next_segment, counters_from_segment, sequence_floor FROM log_state");
    if (!query.next()) throw Damage("the log's state is missing");
    state_ = {query.integer(0), static_cast<SegmentId>(query.integer(1)),
              static_cast<SegmentId>(query.integer(2)), query.integer(3)};
  }
  load_segments();
  replay_tail();
}

void Log::load_segments() {
  Query query =
      database_.query("SELECT id, first_offset, end_offset, last_stored_us, bytes FROM segments ORDER BY id");
  for (Offset previous_end = 1; query.next(); previous_end = segments_.back().end_offset) {
    const Segment segment{static_cast<SegmentId>(query.integer(0)), query.integer(1), query.integer(2),
                          query.integer(3), query.integer(4)};
    if (segment.first_offset < previous_end || segment.end_offset <= segment.first_offset ||
        segment.end_offset > state_.tail_offset || segment.id >= state_.next_segment) {
      throw Damage(concat("the bounds of segment ", segment.id));
    }
    segments_.push_back(segment);
    sealed_bytes_ += segment.bytes;
    last_stored_unix_us_ = segment.last_stored_unix_us;
    if (segment.id < state_.counters_from_segment) continue;
    postings_.for_each_run(segment.id, [&](const TopicRun& run) {
      if (run.topic >= topics_.size()) throw Damage(concat("topic ", run.topic, " is missing"));
      Topic& topic = topics_[run.topic];
      if (topic.last_segment >= segment.id) return;
      topic.last_segment = segment.id;
      topic.last_sequence = topic.sealed_sequence = run.last_sequence;
      topics_.note_lag(run.topic, segment.id);
    });
  }
}

void Log::replay_tail() {
  Query query = database_.query(
      "SELECT first_offset, data FROM log WHERE first_offset >= ? ORDER BY first_offset", state_.tail_offset);
  while (query.next()) {
    const RowPtr row = Row::parse(end(), query.bytes(1));
    if (!row || query.integer(0) != end()) throw Damage(concat("the messages from offset ", end()));
    add_to_tail(row);
    for (Offset offset = row->first_offset(); offset < row->end_offset(); ++offset) {
      const Record record = row->record(offset);
      if (record.topic >= topics_.size() || record.sequence <= topics_[record.topic].last_sequence) {
        throw Damage(concat("the sequence of the message at offset ", offset));
      }
      topics_[record.topic].last_sequence = record.sequence;
      add_to_tail(record.posting());
    }
  }
}

void Log::add_to_tail(const RowPtr& row) {
  if (tail_bytes_ == 0) tail_since_unix_us_ = row->stored_unix_us();
  last_stored_unix_us_ = row->stored_unix_us();
  tail_bytes_ += row->blob().size();
  marks_.note(*row);
  rows_.cache(row);
}

void Log::add_to_tail(const Posting& posting) {
  const auto index = static_cast<uint32_t>(tail_.size());
  Topic& topic = topics_[posting.topic];
  if (topic.is_in_tail()) {
    next_of_topic_[topic.last_in_tail] = index;
  } else {
    topic.first_in_tail = index;
    tail_topics_.push_back(posting.topic);
  }
  topic.last_in_tail = index;
  tail_.push_back(posting);
  next_of_topic_.push_back(Topic::kNotInTail);
}

bool Log::is_tail_ripe(uint64_t max_bytes, uint64_t stored_before_unix_us) const {
  return !tail_.empty() &&
         (tail_bytes_ >= std::min<uint64_t>(max_bytes, options_.segment_bytes) ||
          tail_.size() >= options_.segment_messages || tail_since_unix_us_ < stored_before_unix_us);
}

void Log::seal() {
  if (tail_.empty()) return;
  Segment segment{state_.next_segment, state_.tail_offset, end(), last_stored_unix_us_, tail_bytes_};
  Transaction transaction(database_);
  segment.bytes += write_postings(segment);
  database_.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", segment.id, segment.first_offset,
                segment.end_offset, segment.last_stored_unix_us, segment.bytes);
  marks_.write_tail(transaction);

  State state = state_;
  state.tail_offset = segment.end_offset;
  state.next_segment = segment.id + 1;
  state.counters_from_segment =
      topics_.write_counters(transaction, segment.id, options_.counter_pages_per_seal, segment.id)
          .value_or(state.next_segment);
  write_state(transaction, state);
  transaction.commit();
  clear_tail(segment);
}

uint64_t Log::write_postings(const Segment& segment) {
  std::sort(tail_topics_.begin(), tail_topics_.end());
  PostingsWriter writer(database_, segment);
  for (const TopicId id : tail_topics_) {
    const Topic& topic = topics_[id];
    for (uint32_t index = topic.first_in_tail; index != Topic::kNotInTail; index = next_of_topic_[index]) {
      writer.add_posting(tail_[index]);
    }
    writer.end_topic(id, topic.last_sequence, topic.last_segment);
    topics_.note_lag(id, segment.id);
  }
  return writer.finish();
}

void Log::clear_tail(const Segment& sealed_as) {
  for (const TopicId id : tail_topics_) {
    Topic& topic = topics_[id];
    topic.sealed_sequence = topic.last_sequence;
    topic.last_segment = sealed_as.id;
    topic.first_in_tail = topic.last_in_tail = Topic::kNotInTail;
  }
  segments_.push_back(sealed_as);
  sealed_bytes_ += sealed_as.bytes;
  tail_.clear();
  next_of_topic_.clear();
  tail_topics_.clear();
  tail_bytes_ = 0;
}

void Log::drop_oldest_segment(Transaction& transaction) {
  const Segment& segment = segments_.front();
  if (state_.counters_from_segment <= segment.id) {
    State state = state_;
    state.counters_from_segment =
        topics_.write_counters(transaction, segment.id, SIZE_MAX, std::nullopt).value_or(state.next_segment);
    write_state(transaction, state);
  }
  rows_.erase(segment.first_offset, segment.end_offset);
  postings_.erase(segment.id);
  database_.run("DELETE FROM segments WHERE id = ?", segment.id);
  transaction.after_commit([this] {
    sealed_bytes_ -= segments_.front().bytes;
    segments_.pop_front();
  });
}

void Log::skip_to(Offset offset) {
  PSSP_CHECK(offset >= end());
  seal();
  State state = state_;
  state.tail_offset = offset;
  state.sequence_floor = offset - 1;
  Transaction transaction(database_);
  write_state(transaction, state);
  transaction.commit();
}

void Log::write_state(Transaction& transaction, const State& state) {
  database_.run(
      "UPDATE log_state SET tail_offset = ?, next_segment = ?, counters_from_segment = ?, sequence_floor = ?",
      state.tail_offset, state.next_segment, state.counters_from_segment, state.sequence_floor);
  transaction.after_commit([this, state] { state_ = state; });
}

}  // namespace pssp::store
