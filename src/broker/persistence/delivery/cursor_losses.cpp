#include <algorithm>

#include "broker/persistence/delivery/cursor.h"

// What a cursor loses, and how its members hear of that.
namespace pssp::delivery {

store::Gap Cursor::gap() const {
  store::Gap gap = untold_gap_;
  for (const Subscription* member : members_) gap.add(member->unconfirmed_gap());
  return gap;
}

void Cursor::report_loss(const store::Gap& gap) {
  untold_gap_.add(gap);
  lost_ += gap.messages + gap.erased;
}

void Cursor::note_lapse(Offset offset, const Lapse& lapse, messages::StorageStats& stats) {
  if (lapse.reason == Lapse::Reason::expired) ++stats.expired;
  if (!feed_.is_loss(lapse)) return;
  if (lapse.reason == Lapse::Reason::erased) {
    ++stats.lost_to_erasure;
    report_loss({.erased = 1, .erased_through = offset});
  } else {
    ++stats.lost_to_retention;
    report_loss({1, offset});
  }
}

void Cursor::note_damage(Offset offset, messages::StorageStats& stats) {
  ++stats.lost_to_damage;
  report_loss({1, offset, true});
}

// Erased messages at the frontier are found as it moves on. This finds those that are out, or have come back.
bool Cursor::write_off_erased(messages::StorageStats& stats, Budget& budget) {
  store::Lifetimes& lifetimes = feed_.lifetimes();
  if (checked_in_epoch_ == lifetimes.epoch()) return false;
  checked_in_epoch_ = lifetimes.epoch();
  const std::vector<Posting> erased = backlog_.find_erased(budget);
  for (const Posting& posting : erased) {
    backlog_.write_off(posting.offset);
    note_lapse(posting.offset, lifetimes.end_of(posting), stats);
  }
  return !erased.empty();
}

void Cursor::forfeit(OffsetRange range, Amount owed, const store::Gap& gap, Budget& budget) {
  // If the cursor is owed nothing older, its frontier simply moves past the range.
  const Offset first = feed_.forfeit(range, backlog_.floor(), budget);
  backlog_.forget(range, first, owed);
  feed_.forget_forfeits_before(backlog_.floor());
  report_loss(gap);
}

void Cursor::lose(const store::Gap& gap) {
  feed_.note_withdrawal();
  backlog_.forget_withdrawn();
  report_loss(gap);
}

void Cursor::tell_gap(const Sending& sending) {
  if (untold_gap_.empty()) return;
  const auto listener = std::find_if(members_.begin(), members_.end(), [&](Subscription* member) {
    return member->is_receiving() && sending.gates.admit(*member);
  });
  if (listener == members_.end()) return;
  Subscription& member = **listener;
  const store::Gap gap = std::exchange(untold_gap_, {});
  using Reason = messages::Gap::Reason;
  const auto tell = [&](Reason reason, uint64_t count, Offset through) {
    if (count > 0)
      sending.outbox.send(member.session.recipient, messages::Gap{member.id, reason, count, through});
  };
  tell(gap.is_damage ? Reason::damaged : Reason::retention, gap.messages, gap.through);
  tell(Reason::erased, gap.erased, gap.erased_through);
  if (!is_live()) member.note_gap(gap);
}

}  // namespace pssp::delivery
