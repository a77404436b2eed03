#include "broker/persistence/recovery/write_off.h"

#include <algorithm>

#include "common/wire/topic.h"

namespace pssp::recovery {

WriteOff::WriteOff(store::SavedCursor& cursor, const std::vector<std::string>& topic_names, uint64_t unix_ms)
    : progress_(cursor.progress),
      filter_(cursor.key.filter),
      names_(topic_names),
      unix_ms_(unix_ms),
      unread_from_(progress_.next) {
  std::erase_if(progress_.lanes, [this](const auto& lane) { return lane.topic >= names_.size(); });
  for (const store::Progress::Lane& lane : progress_.lanes) unread_from_ = std::min(unread_from_, lane.next);
}

void WriteOff::add(const Loss& loss) {
  const uint64_t before = gap_.messages;
  const store::Offset first_unread = std::clamp(unread_from_, loss.first, loss.end);
  uint64_t unknown = loss.is_sparse ? 0 : loss.end - first_unread;
  for (const store::Posting& posting : loss.postings) {
    if (posting.offset < first_unread) continue;
    if (loss.is_sparse) ++unknown;
    if (!has_name(posting.topic)) continue;
    --unknown;
    if (is_unread(posting)) count(posting);
  }
  drop_unsettled(loss.first, loss.end);
  if (loss.is_open_ended && gap_.messages == before) unknown = std::max<uint64_t>(unknown, 1);
  if (unknown > 0) gap_.add({unknown, loss.end - 1, true});
}

void WriteOff::add_copy(const store::Posting& posting) {
  if (posting.offset >= unread_from_ && (!has_name(posting.topic) || is_unread(posting))) count(posting);
  drop_unsettled(posting.offset, posting.offset + 1);
}

bool WriteOff::is_unread(const store::Posting& posting) const {
  const auto holds_it = [&](const store::OffsetRange& range) { return range.holds(posting.offset); };
  const auto queues_it = [&](const store::Progress::Lane& lane) {
    return lane.topic == posting.topic && posting.offset >= lane.next;
  };
  const bool is_ahead = posting.offset >= progress_.next
                            ? wire::matches(filter_, names_[posting.topic])
                            : std::any_of(progress_.lanes.begin(), progress_.lanes.end(), queues_it);
  return is_ahead && std::none_of(progress_.forfeited.begin(), progress_.forfeited.end(), holds_it);
}

void WriteOff::count(const store::Posting& posting) {
  if (!posting.has_expired(unix_ms_)) gap_.add({1, posting.offset, true});
}

void WriteOff::drop_unsettled(store::Offset first, store::Offset end) {
  std::erase_if(progress_.unsettled, [&](const store::Progress::Unsettled& entry) {
    const bool is_lost = entry.posting.offset >= first && entry.posting.offset < end;
    if (is_lost) count(entry.posting);
    return is_lost;
  });
}

}  // namespace pssp::recovery
