#include "broker/persistence/store/log.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::store {

Log::Log(Database& database, LogFiles& files, const Options& options)
    : database_(database), options_(options), topics_(database), postings_(database) {
  {
    Query query = database_.query(
        "SELECT tail_offset, next_segment, counters_from_segment, sequence_floor FROM log_state");
    if (!query.next()) throw Damage("the log's state is missing");
    state_ = {query.integer(0), static_cast<SegmentId>(query.integer(1)),
              static_cast<SegmentId>(query.integer(2)), query.integer(3)};
  }
  load_segments(files);
  tail_.reserve(options.segment_messages);
  next_of_topic_.reserve(options.segment_messages);
}

void Log::load_segments(LogFiles& files) {
  Query query = database_.query(
      "SELECT id, first_offset, end_offset, last_stored_us, bytes, first_stored_us, file, file_bytes, "
      "row_bytes, is_carried, is_thinned, has_expiry FROM segments ORDER BY id");
  for (Offset previous_end = 1; query.next(); previous_end = segments_.back().end_offset) {
    const Segment segment{static_cast<SegmentId>(query.integer(0)),
                          query.integer(1),
                          query.integer(2),
                          query.integer(3),
                          query.integer(4),
                          query.integer(5),
                          query.integer(6),
                          query.integer(7),
                          query.integer(8),
                          query.integer(9) != 0,
                          query.integer(10) != 0,
                          query.integer(11) != 0};
    if (segment.first_offset < previous_end || segment.end_offset <= segment.first_offset ||
        segment.end_offset > state_.tail_offset || segment.id >= state_.next_segment) {
      throw Damage(concat("the bounds of segment ", segment.id));
    }
    files.size_of(segment.file);  // Serving without the file would report its messages as lost for good.
    insert_in_memory(segment);
    last_stored_unix_us_ = segment.last_stored_unix_us;
    if (segment.is_carried) count_carried_runs(topics_of(segment), 1);
    if (segment.is_carried || segment.id < state_.counters_from_segment) continue;
    postings_.for_each_run(segment.id, [&](const TopicRun& run) {
      if (run.topic >= topics_.size()) throw Damage(concat("topic ", run.topic, " is missing"));
      Topic& topic = topics_[run.topic];
      if (topic.last_segment >= segment.id) return;
      topic.last_segment = segment.id;
      topic.given_sequence = topic.last_sequence = topic.closed_sequence = run.last_sequence;
      topics_.note_lag(run.topic, segment.id);
    });
  }
}

void Log::count_carried_runs(std::span<const TopicId> topics, int change) {
  for (const TopicId topic : topics) {
    if (topic >= topics_.size()) throw Damage(concat("topic ", topic, " is missing"));
    topics_[topic].carried_runs += change;
  }
}

void Log::insert_in_memory(const Segment& segment) {
  segments_.insert(first_segment_ending_after(segment.first_offset), segment);
  segment_bytes_ += segment.bytes;
  if (segment.is_carried) carried_bytes_ += segment.bytes;
}

Offset Log::begin() const {
  const Segment* oldest = oldest_whole_segment();
  if (oldest == nullptr) return state_.tail_offset;
  return is_oldest_condemned_ ? oldest->end_offset : oldest->first_offset;
}

void Log::add_to_tail(const TailFile& file, const Row& row, uint64_t position) {
  if (tail_.empty())
    tail_segment_ = {.id = file.segment,
                     .first_offset = end(),
                     .first_stored_unix_us = row.stored_unix_us(),
                     .file = file.file};
  tail_segment_.end_offset = row.end_offset();
  tail_segment_.last_stored_unix_us = last_stored_unix_us_ = row.stored_unix_us();
  tail_segment_.row_bytes += row.bytes().size();
  tail_layout_.add(row, position, options_.row_bytes);

  for (Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const Record record = row.record(offset);
    if (offset != end() || record.topic >= topics_.size() ||
        record.sequence <= topics_[record.topic].last_sequence) {
      throw Damage(concat("the sequence of the message at offset ", offset));
    }
    Topic& topic = topics_[record.topic];
    topic.last_sequence = record.sequence;
    topic.given_sequence = std::max(topic.given_sequence, record.sequence);

    const auto index = static_cast<uint32_t>(tail_.size());
    if (topic.is_in_tail()) {
      next_of_topic_[topic.last_in_tail] = index;
    } else {
      topic.first_in_tail = index;
      tail_topics_.push_back(record.topic);
    }
    topic.last_in_tail = index;
    tail_segment_.has_expiry |= record.expiry_seconds != 0;
    tail_.push_back(record.posting());
    next_of_topic_.push_back(Topic::kNotInTail);
  }
}

void Log::close_tail(Transaction& transaction, uint64_t file_bytes) {
  Segment segment = tail_segment_;
  segment.file_bytes = file_bytes;
  segment.bytes = write_tail_postings(segment);
  write_segment(transaction, segment, tail_layout_);

  State state = state_;
  state.tail_offset = segment.end_offset;
  state.next_segment = segment.id + 1;
  state.counters_from_segment =
      topics_.write_counters(transaction, segment.id, options_.counter_pages_per_close, segment.id)
          .value_or(state.next_segment);
  write_state(transaction, state);
  transaction.after_commit([this, id = segment.id] { clear_tail(id); });
}

uint64_t Log::write_tail_postings(const Segment& segment) {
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

// `segment.bytes` comes in as the size of the postings alone.
void Log::write_segment(Transaction& transaction, Segment segment, const Layout& layout) {
  const ByteBuffer packed = layout.pack(segment.id);
  segment.bytes += segment.row_bytes + packed.size();
  database_.run("INSERT INTO layouts VALUES (?, ?)", segment.id, Blob{packed.view()});
  write_segment_row(database_, segment);
  std::vector<TopicId> carried = segment.is_carried ? topics_of(segment) : std::vector<TopicId>();
  transaction.after_commit([this, segment, carried = std::move(carried)] {
    insert_in_memory(segment);
    count_carried_runs(carried, 1);
  });
}

void Log::clear_tail(SegmentId closed_as) {
  for (const TopicId id : tail_topics_) {
    Topic& topic = topics_[id];
    topic.closed_sequence = topic.last_sequence;
    topic.last_segment = topic.seen_in = closed_as;
    topic.first_in_tail = topic.last_in_tail = Topic::kNotInTail;
  }
  tail_.clear();
  next_of_topic_.clear();
  tail_topics_.clear();
  tail_segment_ = {};
  tail_layout_ = {};
}

void Log::skip_to(Transaction& transaction, Offset offset) {
  PSSP_CHECK(tail_.empty() && offset >= end());
  State state = state_;
  state.tail_offset = offset;
  state.sequence_floor = offset - 1;
  write_state(transaction, state);
}

void Log::remove(Transaction& transaction, SegmentId id) {
  const bool is_carried = find_segment(id)->is_carried;
  // The sequence counters that lag are caught up before the postings that stand in for them go.
  if (!is_carried && state_.counters_from_segment <= id) {
    State state = state_;
    state.counters_from_segment =
        topics_.write_counters(transaction, id, SIZE_MAX, std::nullopt).value_or(state.next_segment);
    write_state(transaction, state);
  }
  std::vector<TopicId> carried = is_carried ? topics_of(*find_segment(id)) : std::vector<TopicId>();
  postings_.erase(id);
  database_.run("DELETE FROM layouts WHERE segment = ?", id);
  database_.run("DELETE FROM segments WHERE id = ?", id);
  transaction.after_commit([this, id, is_carried, carried = std::move(carried)] {
    count_carried_runs(carried, -1);
    ++removals_;
    const Segment& segment = *find_segment(id);
    segment_bytes_ -= segment.bytes;
    if (is_carried) carried_bytes_ -= segment.bytes;
    if (!is_carried) is_oldest_condemned_ = false;
    segments_.erase(first_segment_ending_after(segment.first_offset));
  });
}

void Log::move_to_file(Transaction& transaction, SegmentId id, FileId file, uint64_t file_bytes,
                       const Layout& layout) {
  database_.run("UPDATE layouts SET data = ? WHERE segment = ?", Blob{layout.pack(id).view()}, id);
  database_.run("UPDATE segments SET file = ?, file_bytes = ? WHERE id = ?", file, file_bytes, id);
  transaction.after_commit([this, id, file, file_bytes] {
    Segment& segment =
        segments_[first_segment_ending_after(find_segment(id)->first_offset) - segments_.begin()];
    segment.file = file;
    segment.file_bytes = file_bytes;
  });
}

void Log::add_carried(Transaction& transaction, Segment segment, std::span<const Posting> postings,
                      const Layout& layout) {
  PostingsWriter writer(database_, segment);
  for (size_t i = 0; i < postings.size(); ++i) {
    writer.add_posting(postings[i]);
    segment.has_expiry |= postings[i].expires_unix_ms != 0;
    if (i + 1 == postings.size() || postings[i + 1].topic != postings[i].topic)
      writer.end_topic(postings[i].topic, 0, 0);
  }
  segment.is_carried = true;
  segment.bytes = writer.finish();
  write_segment(transaction, segment, layout);
}

void Log::thin(Transaction& transaction, Segment segment, std::span<const Posting> survivors,
               std::span<const TopicId> links, const Layout& layout) {
  const auto has_lapsed = [survivors](const Indexed& message) {
    return !std::binary_search(survivors.begin(), survivors.end(), message.posting,
                               [](const Posting& a, const Posting& b) { return a.offset < b.offset; });
  };
  std::vector<std::pair<TopicRun, std::vector<Indexed>>> runs;
  postings_.for_each_run(segment.id, [&](const TopicRun& run) {
    std::vector<Indexed> messages = run.unpack_with_sequences(segment);
    std::erase_if(messages, has_lapsed);
    if (messages.empty() && topics_[run.topic].seen_in == segment.id) topics_[run.topic].seen_in = 0;
    if (!messages.empty() || std::binary_search(links.begin(), links.end(), run.topic))
      runs.emplace_back(run, std::move(messages));
  });
  remove(transaction, segment.id);

  segment.is_thinned = !segment.is_carried;
  segment.has_expiry = false;
  PostingsWriter writer(database_, segment);
  for (const auto& [run, messages] : runs) {
    for (const auto& [posting, sequence] : messages) {
      writer.add_posting(posting, run.last_sequence - sequence);
      segment.has_expiry |= posting.expires_unix_ms != 0;
    }
    writer.end_topic(run.topic, run.last_sequence, run.previous_segment);
  }
  segment.bytes = writer.finish();
  write_segment(transaction, segment, layout);
}

void Log::write_state(Transaction& transaction, const State& state) {
  database_.run(
      "UPDATE log_state SET tail_offset = ?, next_segment = ?, counters_from_segment = ?, sequence_floor = ?",
      state.tail_offset, state.next_segment, state.counters_from_segment, state.sequence_floor);
  transaction.after_commit([this, state] { state_ = state; });
}

}  // namespace pssp::store
