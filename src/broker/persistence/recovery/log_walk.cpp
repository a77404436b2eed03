#include "broker/persistence/recovery/log_walk.h"

#include <algorithm>

#include "common/wire/frame.h"

namespace pssp::recovery {

using store::Offset;

LogWalk::LogWalk(Source& source, Findings& findings, const Visitor& visit)
    : source_(source), findings_(findings), catalog_(source, findings) {
  const auto read_row = [&](const Statement& stored) {
    const store::RowPtr row = store::Row::parse(stored.integer(0), stored.bytes(1));
    if (!row || row->first_offset() < end_) {
      met_unreadable_ = true;
      return;
    }
    pass_over(row->first_offset());
    take(*row);
    visit(*row);
  };
  source.scan("log", "data", read_row, [this] { met_unreadable_ = true; });

  const Offset sealed_end = catalog_.segments.empty() ? 1 : catalog_.segments.back().end_offset;
  const bool ends_unreadable = std::exchange(met_unreadable_, false);
  const size_t losses_before = losses_.size();
  pass_over(std::max(end_, catalog_.tail_offset.value_or(sealed_end)));
  if (!ends_unreadable) return;
  // Only a segment says where it ends, so what could not be read may have been any number of messages.
  const std::string later_rows = concat("SELECT 1 FROM log WHERE first_offset >= ", end_);
  const bool was_all_sealed =
      losses_.size() > losses_before && Statement(source.database(), later_rows).step() == SQLITE_DONE;
  if (!was_all_sealed) lose(end_, end_ + 1, true);
}

void LogWalk::take(const store::Row& row) {
  bool is_named = true;
  bool is_in_order = true;
  bool is_indexed = true;
  for (Offset offset = row.first_offset(); offset < row.end_offset(); ++offset) {
    const store::Record record = row.record(offset);
    is_named &= confirm_topic(record);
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

bool LogWalk::confirm_topic(const store::Record& record) {
  std::vector<std::string>& names = catalog_.topic_names;
  names.resize(std::max<size_t>(names.size(), size_t{record.topic} + 1));
  const std::optional<wire::Content> content = wire::parse_content(record.content, record.has_headers);
  if (!content) return false;
  if (names[record.topic] == content->topic) return true;
  names[record.topic] = content->topic;
  return false;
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
  const auto& [posting, sequence] = index_[record.offset - segment->first_offset];
  const store::Posting actual = record.posting();
  // A hole in the index was reported when it was loaded.
  return sequence == 0 ||
         (sequence == record.sequence && posting.topic == actual.topic && posting.bytes == actual.bytes &&
          posting.expires_unix_ms == actual.expires_unix_ms);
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
    if (first < segment.end_offset) lose(first, std::min(offset, segment.end_offset), false);
  }
  const Offset first_in_tail = std::max(from, catalog_.tail_offset.value_or(offset));
  if (first_in_tail < offset) lose(first_in_tail, offset, false);
  if (met_unreadable && findings_.count() == findings_before) lose(from, from + 1, true);
  unbroken_since_ = end_ = offset;
}

void LogWalk::lose(Offset first, Offset end, bool is_open_ended) {
  Loss loss{first, end, is_open_ended};
  if (const store::Segment* segment = segment_of(first)) {
    for (Offset offset = first; offset < std::min(end, segment->end_offset); ++offset) {
      const Indexed& indexed = index_[offset - segment->first_offset];
      if (indexed.sequence != 0) loss.postings.push_back(indexed.posting);
    }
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
  index_.assign(segment.end_offset - segment.first_offset, {});
  bool is_sound = true;
  std::vector<store::Posting> postings;
  try {
    store::PostingsTable(source_.database()).for_each_run(segment.id, [&](const store::TopicRun& run) {
      check_run(segment, run);
      postings.clear();
      run.unpack(segment, 0, SIZE_MAX, postings);
      uint64_t sequence = run.last_sequence - postings.size();
      for (const store::Posting& posting : postings) {
        if (posting.offset >= segment.end_offset) throw store::Damage("a posting is outside its segment");
        index_[posting.offset - segment.first_offset] = {posting, ++sequence};
      }
    });
  } catch (const store::StorageError&) {
    is_sound = false;
  }
  if (is_sound &&
      std::none_of(index_.begin(), index_.end(), [](const Indexed& i) { return i.sequence == 0; })) {
    return;
  }
  are_chains_whole_ = false;
  findings_.add("segment ", segment.id, ": the index of ",
                describe_offsets(segment.first_offset, segment.end_offset), " is damaged");
}

void LogWalk::check_run(const store::Segment& segment, const store::TopicRun& run) {
  const store::SegmentId before = std::exchange(so_far(run.topic).segment, segment.id);
  const bool is_chained =
      before != 0 ? run.previous_segment == before : run.previous_segment < catalog_.segments.front().id;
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
