#include "broker/persistence/recovery/log_walk.h"

#include <algorithm>

#include "broker/persistence/recovery/folder_walk.h"
#include "broker/persistence/store/schema_two.h"

namespace pssp::recovery {

using store::Offset;

LogWalk::LogWalk(Source& source, Catalog& catalog, Findings& findings, Visitor visit)
    : source_(source), catalog_(catalog), findings_(findings), visit_(std::move(visit)) {
  if (source.uses_folder()) {
    read_folder();
  } else {
    read_table();
  }
}

void LogWalk::read_folder() {
  const FolderWalk folder(
      source_, catalog_, findings_,
      {.row = [this](const store::Row& row) { offer(row); },
       .trailer = [this](std::string_view trailer) { notes_.add_trailer(trailer, catalog_); }});
  lost_commits_ = folder.lost_commits();
  pass_over_to_known_end(folder.durable_end());
  if (folder.may_lack_last_messages()) lose(end_, end_ + 1, true);
}

void LogWalk::read_table() {
  const auto read_row = [this](const Statement& stored) {
    const store::RowPtr row = parse_table_row(stored.integer(0), stored.bytes(1));
    if (!row || row->first_offset() != stored.integer(0) || !offer(*row)) met_unreadable_ = true;
  };
  source_.scan("log", "data", read_row, [this] { met_unreadable_ = true; });

  const bool ends_unreadable = met_unreadable_;
  met_unreadable_ = false;
  const size_t losses_before = losses_.size();
  pass_over_to_known_end(catalog_.durable_end);
  // Unless something says where the log ends, what could not be read may have been any number of messages.
  const std::string later_rows = concat("SELECT 1 FROM log WHERE first_offset >= ", end_);
  const bool is_end_known =
      losses_.size() > losses_before &&
      (catalog_.durable_end != 0 || Statement(source_.database(), later_rows).step() == SQLITE_DONE);
  if (source_.is_schema_two() && store::schema_two::has_lost_commits(source_.database())) {
    findings_.add("the write-ahead log has a damaged frame, and SQLite does not read the commits behind it");
    lost_commits_ = true;
  }
  if (lost_commits_ || (ends_unreadable && !is_end_known)) lose(end_, end_ + 1, true);
}

store::RowPtr LogWalk::parse_table_row(Offset first_offset, std::string_view data) {
  if (!source_.is_schema_two()) return store::Row::parse(data, catalog_.key);
  store::schema_two::ParsedRow parsed = store::schema_two::parse_row(first_offset, data);
  for (const auto& [producer, publish_id] : parsed.marks)
    notes_.add_mark({producer.packed(), store::Mark(publish_id)}, parsed.row->stored_unix_us());
  return std::move(parsed.row);
}

bool LogWalk::offer(const store::Row& row) {
  if (row.first_offset() < end_) return false;
  pass_over(row.first_offset());
  take(row);
  const store::Segment* segment = segment_of(row.first_offset());
  visit_(row, segment != nullptr && segment->is_carried);
  return true;
}

void LogWalk::pass_over_to_known_end(Offset durable_end) {
  const Offset closed_end = catalog_.segments.empty() ? 1 : catalog_.segments.back().end_offset;
  pass_over(std::max({end_, catalog_.tail_offset.value_or(closed_end), durable_end}));
}

void LogWalk::take(const store::Row& row) {
  bool is_named = true;
  bool is_in_order = true;
  bool is_indexed = true;
  for (Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const store::Record record = row.record(offset);
    is_named &= catalog_.confirm_topic(record);
    is_in_order &= check_sequence(record);
    is_indexed &= agrees_with_index(record);
  }
  const auto report = [&](const char* what) {
    findings_.add(describe_offsets(row.first_offset(), row.end_offset()), ": ", what);
  };
  if (!is_named) report("a topic is missing from the table of topics");
  if (!is_in_order) report("a sequence is out of order");
  if (!is_indexed) report("the index disagrees with the messages");
  messages_ += row.end_offset() - row.first_offset();
  end_ = row.end_offset();
}

// Sequences jump only where offsets do, and never pass them.
bool LogWalk::check_sequence(const store::Record& record) {
  TopicSoFar& topic = so_far(record.topic);
  const uint64_t before = std::exchange(topic.sequence, record.sequence);
  const bool is_unbroken = std::exchange(topic.offset, record.offset) >= unbroken_since_;
  const bool is_in_tail = record.offset >= catalog_.tail_offset.value_or(UINT64_MAX);
  if (is_in_tail && record.topic < catalog_.counters.size() &&
      record.sequence <= catalog_.counters[record.topic].sequence) {
    return false;
  }
  return record.sequence <= record.offset &&
         (is_unbroken ? record.sequence == before + 1 : record.sequence > before);
}

bool LogWalk::agrees_with_index(const store::Record& record) {
  const store::Segment* segment = segment_of(record.offset);
  if (segment == nullptr) return record.offset >= catalog_.tail_offset.value_or(0);
  const std::span<const Indexed> found = indexed_in(record.offset, record.offset + 1);
  if (found.empty()) return !is_index_sound_;  // A damaged index was reported when it was loaded.
  const auto& [posting, sequence] = found.front();
  const store::Posting actual = record.posting();
  return (segment->is_carried || sequence == record.sequence) && posting.topic == actual.topic &&
         posting.bytes == actual.bytes && posting.expires_unix_ms == actual.expires_unix_ms;
}

std::span<const LogWalk::Indexed> LogWalk::indexed_in(Offset first, Offset end) const {
  const auto from = [this](Offset offset) {
    return std::partition_point(index_.begin(), index_.end(),
                                [offset](const Indexed& each) { return each.posting.offset < offset; });
  };
  return {from(first), from(end)};
}

// Offsets that neither a segment nor the tail claims were removed by retention, or skipped.
void LogWalk::pass_over(Offset offset) {
  const Offset from = end_;
  const bool met_unreadable = std::exchange(met_unreadable_, false);
  if (offset == from) {
    if (met_unreadable) findings_.add("the log has a stray row before offset ", offset);
    return;
  }
  const size_t findings_before = findings_.count();
  for (size_t next = segments_entered_ - std::min<size_t>(segments_entered_, 1);
       next < catalog_.segments.size() && catalog_.segments[next].first_offset < offset; ++next) {
    const store::Segment& segment = catalog_.segments[next];
    const Offset first = std::max(from, segment.first_offset);
    if (first >= segment.end_offset) continue;
    if (segment.is_carried || segment.is_thinned) {
      lose_sparse(first, std::min(offset, segment.end_offset));
    } else {
      lose(first, std::min(offset, segment.end_offset), false);
    }
  }
  const Offset first_in_tail = std::max(from, catalog_.tail_offset.value_or(offset));
  if (first_in_tail < offset) lose(first_in_tail, offset, false);
  if (met_unreadable && findings_.count() == findings_before) lose(from, from + 1, true);
  unbroken_since_ = end_ = offset;
}

// Only the index says which offsets a carried or thinned segment had.
void LogWalk::lose_sparse(Offset first, Offset end) {
  const store::Segment& segment = *segment_of(first);
  const std::span<const Indexed> lost = indexed_in(first, end);
  if (!lost.empty()) {
    lose(lost.front().posting.offset, lost.back().posting.offset + 1, false);
    losses_.back().is_sparse = true;
  } else if (!is_index_sound_ && (first == segment.first_offset || end == segment.end_offset)) {
    lose(end - 1, end, true);
  }
}

void LogWalk::lose(Offset first, Offset end, bool is_open_ended) {
  Loss loss{first, end, is_open_ended};
  if (segment_of(first) != nullptr) {
    for (const Indexed& indexed : indexed_in(first, end)) loss.postings.push_back(indexed.posting);
  }
  findings_.add(describe_offsets(first, end), is_open_ended ? " and perhaps later ones" : "",
                ": the messages are damaged or missing");
  losses_.push_back(std::move(loss));
  end_ = std::max(end_, end);
}

void LogWalk::expect_offsets_before(Offset end) {
  if (end > end_) lose(end_, end, true);
}

const store::Segment* LogWalk::segment_of(Offset offset) {
  const std::vector<store::Segment>& segments = catalog_.segments;
  while (segments_entered_ < segments.size() && segments[segments_entered_].first_offset <= offset) {
    load_index(segments[segments_entered_++]);
  }
  if (segments_entered_ == 0) return nullptr;
  const store::Segment& segment = segments[segments_entered_ - 1];
  return offset >= segment.first_offset && offset < segment.end_offset ? &segment : nullptr;
}

void LogWalk::load_index(const store::Segment& segment) {
  index_.clear();
  is_index_sound_ = true;
  if (first_whole_segment_ == 0 && !segment.is_carried) first_whole_segment_ = segment.id;
  try {
    store::PostingsTable(source_.database()).for_each_run(segment.id, [&](const store::TopicRun& run) {
      if (!segment.is_carried) check_run(segment, run);
      for (const Indexed& indexed : run.unpack_with_sequences(segment)) {
        if (indexed.posting.offset >= segment.end_offset)
          throw store::Damage("a posting is outside its segment");
        index_.push_back(indexed);
      }
    });
  } catch (const store::StorageError&) {
    is_index_sound_ = false;
  }
  std::sort(index_.begin(), index_.end(),
            [](const Indexed& a, const Indexed& b) { return a.posting.offset < b.posting.offset; });
  if (segment.is_carried) is_index_sound_ &= !index_.empty();
  if (!segment.is_carried && !segment.is_thinned)
    is_index_sound_ &= index_.size() == segment.end_offset - segment.first_offset;
  if (is_index_sound_) return;
  are_chains_whole_ = false;
  findings_.add("segment ", segment.id, ": the index of ",
                describe_offsets(segment.first_offset, segment.end_offset), " is damaged");
}

bool LogWalk::may_have_dropped_runs(store::SegmentId id) const {
  const auto found = std::partition_point(catalog_.segments.begin(), catalog_.segments.end(),
                                          [id](const store::Segment& segment) { return segment.id < id; });
  return id < first_whole_segment_ || found == catalog_.segments.end() || found->id != id ||
         found->is_thinned;
}

void LogWalk::check_run(const store::Segment& segment, const store::TopicRun& run) {
  // A link that leads to no message may be left from a retired topic that had this ID.
  if (run.packed.empty() && so_far(run.topic).segment == 0) return;
  const store::SegmentId before = std::exchange(so_far(run.topic).segment, segment.id);
  const bool is_chained =
      before != 0 ? run.previous_segment == before : may_have_dropped_runs(run.previous_segment);
  if (are_chains_whole_ && !is_chained) {
    findings_.add("segment ", segment.id, ": the index of topic ", run.topic, " follows segment ",
                  run.previous_segment, ", which does not have it");
  }
  const Catalog::Counter counter =
      run.topic < catalog_.counters.size() ? catalog_.counters[run.topic] : Catalog::Counter();
  if ((segment.id < catalog_.counters_from_segment && counter.segment < segment.id) ||
      (counter.segment == segment.id && counter.sequence != run.last_sequence)) {
    findings_.add("sequence counters: topic ", run.topic, " disagrees with segment ", segment.id);
  }
}

LogWalk::TopicSoFar& LogWalk::so_far(store::TopicId topic) {
  if (topic >= topics_.size()) topics_.resize(size_t{topic} + 1);
  return topics_[topic];
}

}  // namespace pssp::recovery
