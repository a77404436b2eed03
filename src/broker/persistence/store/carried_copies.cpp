#include "broker/persistence/store/carried_copies.h"

#include <algorithm>

#include "broker/persistence/store/schema_two.h"
#include "common/wire/topic.h"

namespace pssp::store {
namespace {

Offset first_unread(const Progress& progress) {
  Offset first = progress.next;
  for (const Progress::Lane& lane : progress.lanes) first = std::min(first, lane.next);
  return first;
}

// Moves the frontier and the lanes past a forfeited range that they are in, which may make it needless.
void leave_forfeited(Progress& progress) {
  const auto leave = [&](Offset& next) {
    const auto range = std::partition_point(progress.forfeited.begin(), progress.forfeited.end(),
                                            [next](const OffsetRange& each) { return each.end <= next; });
    if (range != progress.forfeited.end() && range->holds(next)) next = range->end;
  };
  leave(progress.next);
  for (Progress::Lane& lane : progress.lanes) leave(lane.next);
  // A lane speaks only for what is behind the frontier.
  std::erase_if(progress.lanes, [&](const Progress::Lane& lane) { return lane.next >= progress.next; });
  const Offset first = first_unread(progress);
  std::erase_if(progress.forfeited, [first](const OffsetRange& range) { return range.end <= first; });
}

}  // namespace

void CarriedCopies::add(CursorId cursor, const Message& copy) {
  by_cursor_[cursor].push_back(copy.posting.offset);
  const auto [known, is_new] = messages_.try_emplace(copy.posting.offset, copy);
  if (!is_new && !known->second.sound_copy) known->second = copy;
}

void CarriedCopies::finish(const std::function<std::string(TopicId)>& name_of) {
  for (auto& [cursor, offsets] : by_cursor_) std::sort(offsets.begin(), offsets.end());
  std::map<TopicId, std::vector<Offset>> by_id;
  for (const auto& [offset, message] : messages_) by_id[message.posting.topic].push_back(offset);
  for (auto& [topic, offsets] : by_id) by_topic_[name_of(topic)] = std::move(offsets);
  by_topic_.erase("");
}

RowPtr CarriedCopies::read(Database& database, const Message& message) {
  if (!message.sound_copy) return nullptr;
  Query query = database.query("SELECT data FROM carried WHERE rowid = ?", *message.sound_copy);
  return query.next() ? schema_two::parse_row(message.posting.offset, query.bytes(0)).row : nullptr;
}

const std::vector<Offset>& CarriedCopies::offsets_matching(const std::string& filter) {
  const auto [entry, is_new] = by_filter_.try_emplace(filter);
  std::vector<Offset>& offsets = entry->second;
  if (!is_new) return offsets;
  const auto take = [&](const auto& topic) {
    if (topic == by_topic_.end() || !wire::matches(filter, topic->first)) return;
    offsets.insert(offsets.end(), topic->second.begin(), topic->second.end());
  };
  const size_t wildcard = filter.find_first_of("+#");
  const std::string_view prefix = std::string_view(filter).substr(0, wildcard);
  if (wildcard == std::string::npos) {
    take(by_topic_.find(filter));
    return offsets;
  }
  // "a/#" also matches "a".
  if (wildcard > 0) take(by_topic_.find(prefix.substr(0, wildcard - 1)));
  for (auto topic = by_topic_.lower_bound(prefix);
       topic != by_topic_.end() && topic->first.starts_with(prefix); ++topic) {
    take(topic);
  }
  std::sort(offsets.begin(), offsets.end());
  return offsets;
}

// Each stretch between two of the cursor's own copies is forfeited if a matching message lies in it.
bool CarriedCopies::confine(SavedCursor& cursor) {
  Progress& progress = cursor.progress;
  Offset from = first_unread(progress);
  if (messages_.empty() || from > messages_.rbegin()->first) return false;
  const std::vector<Offset>& matching = offsets_matching(cursor.key.filter);
  const auto forfeit_until = [&](Offset end) {
    const auto foreign = std::lower_bound(matching.begin(), matching.end(), from);
    if (foreign != matching.end() && *foreign < end) progress.forfeited.push_back({from, end});
    from = std::max(from, end + 1);
  };
  for (const Offset own : by_cursor_[cursor.id]) forfeit_until(own);
  forfeit_until(messages_.rbegin()->first + 1);
  if (progress.forfeited.empty()) return false;
  leave_forfeited(progress);
  return true;
}

}  // namespace pssp::store
