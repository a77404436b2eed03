#include <algorithm>

#include "broker/persistence/store/log.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::store {
namespace {

// A filter with at most this many topics to read is served through their chains, at a cost that follows what
// it is owed. Any other reads each segment's index, but still only the rows that match.
constexpr size_t kFewTopics = 16;
// Looking for them stops at one name for this many messages, or at a few milliseconds.
constexpr size_t kMessagesPerNameTried = 16;
constexpr size_t kMinNamesTried = 256;
constexpr size_t kMaxNamesTried = 65'536;
// Up to here, testing each message is cheaper than looking for the topics.
constexpr size_t kShortStretch = 256;
// Each takes up to about 30 KiB.
constexpr size_t kCachedLayouts = 128;

}  // namespace

Log::SegmentIterator Log::first_segment_ending_after(Offset offset) const {
  return std::partition_point(segments_.begin(), segments_.end(),
                              [offset](const Segment& segment) { return segment.end_offset <= offset; });
}

Log::SegmentIterator Log::first_whole_segment() const {
  return std::partition_point(segments_.begin(), segments_.end(),
                              [](const Segment& segment) { return segment.is_carried; });
}

const Segment* Log::oldest_whole_segment() const {
  const auto oldest = first_whole_segment();
  return oldest == segments_.end() ? nullptr : &*oldest;
}

const Segment* Log::find_segment(SegmentId id) const {
  const auto found = std::partition_point(segments_.begin(), segments_.end(),
                                          [id](const Segment& segment) { return segment.id < id; });
  return found == segments_.end() || found->id != id ? nullptr : &*found;
}

const Segment* Log::segment_before(SegmentId id) const {
  const auto found = std::partition_point(segments_.begin(), segments_.end(),
                                          [id](const Segment& segment) { return segment.id < id; });
  return found == segments_.begin() ? nullptr : &*std::prev(found);
}

const Segment& Log::segment_at(Offset offset) const {
  const auto segment = first_segment_ending_after(offset);
  return segment == segments_.end() ? tail_segment_ : *segment;
}

std::vector<TopicId> Log::topics_of(const Segment& segment) {
  std::vector<TopicId> topics;
  postings_.for_each_run(segment.id, [&topics](const TopicRun& run) { topics.push_back(run.topic); });
  return topics;
}

// Thinning drops a run only if the chain has nothing before it.
std::optional<TopicRun> Log::chained_run(SegmentId id, TopicId topic) {
  const Segment* segment = find_segment(id);
  if (segment == nullptr || segment->is_carried) return std::nullopt;
  const std::optional<TopicRun> run = postings_.find(id, topic);
  if (run ? run->previous_segment >= id : !segment->is_thinned)
    throw Damage(concat("the index of segment ", id));
  return run;
}

bool Log::is_link(const Segment& segment, TopicId topic) {
  const std::optional<TopicRun> run = chained_run(segment.id, topic);
  return run && chained_run(run->previous_segment, topic);
}

bool Log::has_message(TopicId id) {
  Topic& topic = topics_[id];
  if (topic.is_in_tail() || topic.given_sequence != topic.last_sequence || topic.carried_runs > 0)
    return true;
  const auto whole_segment = [this](SegmentId segment_id) {
    const Segment* segment = find_segment(segment_id);
    return segment != nullptr && !segment->is_carried ? segment : nullptr;
  };
  const Segment* head = whole_segment(topic.last_segment);
  if (whole_segment(topic.seen_in) != nullptr || (head != nullptr && !head->is_thinned)) return true;
  SegmentId next = topic.last_segment;
  while (const std::optional<TopicRun> run = chained_run(next, id)) {
    if (!run->packed.empty()) {
      topic.seen_in = next;
      return true;
    }
    next = run->previous_segment;
  }
  return false;
}

Offset Log::scan(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out) {
  from = std::max(from, segments_.empty() ? state_.tail_offset : segments_.front().first_offset);
  if (from >= end()) return end();
  if (from < state_.tail_offset || end() - from > kShortStretch) {
    if (const auto topics = few_topics_matching(filter, from)) return scan_topics(*topics, from, limit, out);
  }
  return scan_every_topic(filter, from, limit, out);
}

std::optional<std::vector<TopicId>> Log::few_topics_matching(std::string_view filter, Offset from) {
  std::vector<TopicId> found;
  const size_t wildcard = filter.find_first_of("+#");
  if (wildcard == std::string_view::npos) {
    if (const std::optional<TopicId> id = topics_.find(filter)) found.push_back(*id);
    return found;
  }
  // "a/#" also matches "a".
  if (filter[wildcard] == '#' && wildcard > 0) {
    if (const std::optional<TopicId> id = topics_.find(filter.substr(0, wildcard - 1))) found.push_back(*id);
  }
  const auto segment = first_segment_ending_after(from);
  // Any topic may be in a carried segment, whatever the head of its chain says.
  const SegmentId first_segment = segment == segments_.end() ? state_.next_segment
                                  : segment->is_carried      ? 0
                                                             : segment->id;
  const size_t max_tried = std::clamp((end() - from) / kMessagesPerNameTried, kMinNamesTried, kMaxNamesTried);
  size_t tried = 0;
  const bool complete = topics_.for_each_starting_with(filter.substr(0, wildcard), [&](TopicId id) {
    const Topic& topic = topics_[id];
    const bool has_more = topic.is_in_tail() || topic.last_segment >= first_segment;
    if (has_more && wire::matches(filter, topic.name)) found.push_back(id);
    return found.size() <= kFewTopics && ++tried < max_tried;
  });
  postings_examined_ += tried;
  return complete ? std::optional(std::move(found)) : std::nullopt;
}

Offset Log::scan_topics(std::span<const TopicId> topics, Offset from, size_t limit,
                        std::vector<Posting>& out) {
  const size_t first = out.size();
  const size_t share = std::max<size_t>(1, limit / std::max<size_t>(1, topics.size()));
  Offset next = end();
  for (const TopicId topic : topics) next = std::min(next, scan(topic, from, share, out));
  if (topics.size() < 2) return next;
  std::sort(out.begin() + first, out.end(),
            [](const Posting& a, const Posting& b) { return a.offset < b.offset; });
  // Past the place where one topic stopped, the others' postings would have holes between them.
  while (out.size() > first && (out.back().offset >= next || out.size() - first > limit)) {
    next = std::min(next, out.back().offset);
    out.pop_back();
  }
  return next;
}

Offset Log::scan_every_topic(std::string_view filter, Offset from, size_t limit, std::vector<Posting>& out) {
  const auto segment = first_segment_ending_after(from);
  const bool in_tail = segment == segments_.end();
  const std::span<const Posting> postings = in_tail ? tail_ : postings_.all(*segment);

  topics_.begin_matching(filter);
  const auto start = std::partition_point(postings.begin(), postings.end(),
                                          [from](const Posting& posting) { return posting.offset < from; });
  for (const Posting& posting : std::span(start, postings.end())) {
    ++postings_examined_;
    if (!topics_.matches(posting.topic)) continue;
    if (limit-- == 0) return posting.offset;
    out.push_back(posting);
  }
  return in_tail ? end() : segment->end_offset;
}

Offset Log::scan(TopicId topic, Offset from, size_t limit, std::vector<Posting>& out) {
  const size_t max_size = out.size() + limit;
  scan_segments(topic, from, max_size, out);
  // A reader that goes on from its last message need not follow the topic's chain from its start.
  const Offset last_read = from - 1 - state_.tail_offset;
  const bool goes_on =
      from > state_.tail_offset && last_read < tail_.size() && tail_[last_read].topic == topic;
  for (uint32_t index = goes_on ? last_read : topics_[topic].first_in_tail;
       index != Topic::kNotInTail && out.size() < max_size; index = next_of_topic_[index]) {
    ++postings_examined_;
    if (tail_[index].offset >= from) out.push_back(tail_[index]);
  }
  return out.size() == max_size ? out.back().offset + 1 : end();
}

// A busy topic is in nearly every segment, so it is read forwards. Where that comes up empty, the chain is
// followed back from its head instead, which touches only the segments that have the topic.
void Log::scan_segments(TopicId topic, Offset from, size_t max_size, std::vector<Posting>& out) {
  constexpr int kMaxMisses = 2;
  const SegmentId head = topics_[topic].last_segment;
  auto segment = first_segment_ending_after(from);
  for (; segment != segments_.end() && segment->is_carried && out.size() < max_size; ++segment) {
    if (const std::optional<TopicRun> run = postings_.find(segment->id, topic))
      run->unpack(*segment, from, max_size, out);
  }
  const auto has_more = [&] {
    return segment != segments_.end() && segment->id <= head && out.size() < max_size;
  };

  for (int misses = 0; misses < kMaxMisses && has_more(); ++segment) {
    const std::optional<TopicRun> run = postings_.find(segment->id, topic);
    misses = run ? 0 : misses + 1;
    if (run) run->unpack(*segment, from, max_size, out);
  }
  if (!has_more()) return;

  std::vector<SegmentId> chain;
  for (SegmentId id = head; id >= segment->id;) {
    const std::optional<TopicRun> run = chained_run(id, topic);
    if (!run) break;
    if (!run->packed.empty()) chain.push_back(id);
    id = run->previous_segment;
  }
  for (auto id = chain.rbegin(); id != chain.rend() && out.size() < max_size; ++id) {
    chained_run(*id, topic)->unpack(*find_segment(*id), from, max_size, out);
  }
}

const Layout& Log::layout_of(const Segment& segment) {
  const LayoutKey key(segment.id, segment.file);
  if (const auto cached = layouts_.find(key); cached != layouts_.end()) return cached->second;
  Query query = database_.query("SELECT data FROM layouts WHERE segment = ?", segment.id);
  std::optional<Layout> layout = query.next() ? Layout::parse(segment.id, query.bytes(0)) : std::nullopt;
  if (!layout) throw Damage(concat("the layout of segment ", segment.id));
  if (layouts_.size() == kCachedLayouts) {
    layouts_.erase(layouts_by_age_.front());
    layouts_by_age_.pop_front();
  }
  layouts_by_age_.push_back(key);
  return layouts_.emplace(key, std::move(*layout)).first->second;
}

std::optional<Log::Place> Log::place_of(Offset offset) {
  const auto segment = first_segment_ending_after(offset);
  const bool in_tail = segment == segments_.end();
  const Chunk* chunk = (in_tail ? tail_layout_ : layout_of(*segment)).chunk_of(offset);
  if (chunk == nullptr) return std::nullopt;
  return Place{in_tail ? tail_segment_.file : segment->file, *chunk};
}

uint64_t Log::stored_unix_us(Offset offset) {
  if (!last_asked_time_.offsets.holds(offset)) {
    const Segment& segment = segment_at(offset);
    const Layout& layout = &segment == &tail_segment_ ? tail_layout_ : layout_of(segment);
    last_asked_time_ = layout.stored_time(offset, segment.offsets());
  }
  return last_asked_time_.unix_us;
}

Offset Log::find_time(uint64_t unix_us) {
  const auto segment = std::partition_point(segments_.begin(), segments_.end(), [unix_us](const Segment& s) {
    return s.last_stored_unix_us < unix_us;
  });
  if (segment == segments_.end()) return tail_layout_.find_time(unix_us).value_or(end());
  // Rows that were lost to damage have no time. Counting them as late enough starts too early at worst.
  if (unix_us <= segment->first_stored_unix_us) return segment->first_offset;
  const Layout& layout = layout_of(*segment);
  return layout.find_time(unix_us).value_or(layout.chunks().empty() ? segment->first_offset
                                                                    : layout.chunks().back().offsets.end);
}

std::optional<Posting> Log::find_sequence(TopicId id, uint64_t sequence) {
  const Topic& topic = topics_[id];
  if (sequence > topic.closed_sequence) {
    // Within the tail, a topic's sequences have no holes.
    std::vector<Posting> postings;
    scan(id, state_.tail_offset, tail_.size() + 1, postings);
    if (sequence > topic.last_sequence || topic.last_sequence - sequence >= postings.size())
      return std::nullopt;
    return postings[postings.size() - 1 - (topic.last_sequence - sequence)];
  }
  SegmentId next = topic.last_segment;
  while (const std::optional<TopicRun> run = chained_run(next, id)) {
    if (run->last_sequence < sequence) break;
    const Segment& segment = *find_segment(next);
    next = run->previous_segment;
    // A run has fewer postings than bytes, which rules most of them out without unpacking.
    if (!segment.is_thinned && run->last_sequence - sequence >= run->packed.size()) continue;
    for (const Indexed& message : run->unpack_with_sequences(segment)) {
      if (message.sequence == sequence) return message.posting;
    }
  }
  return std::nullopt;
}

}  // namespace pssp::store
