#include "broker/persistence/delivery/gates.h"

#include "broker/persistence/delivery/cursor.h"

namespace pssp::delivery {

bool Gates::has_credit(const Subscription& member) const {
  // A live cursor takes no credit: the core drops what a slow session cannot take.
  if (member.cursor.is_live()) return true;
  const Session& session = member.session;
  return has_credit(session) && (session.courier == nullptr || session.courier->has_room());
}

void Gates::hold(Subscription& member) {
  Place<Visit>& place = member.held_visit.place;
  if (place.is_linked()) return;
  if (!has_credit(member)) return member.session.awaiting_credit.visits.push_back(place);
  // A burst to thousands of cursors puts them all here at once, before any has shown that it is behind.
  Cursor& cursor = member.cursor;
  const bool is_behind = cursor.pace == Pace::behind || (!cursor.is_group() && cursor.backlog().has_burst());
  Core& core = cores_[member.session.recipient.core];
  (is_behind ? core.behind : core.keeping_up).visits.push_back(place);
}

bool Gates::is_shut(const VisitQueue& queue) const {
  const Subscription& first = *queue.visits.front().held_member;
  if (&queue == &first.session.awaiting_credit) return !has_credit(first);
  return outbox_.is_backed_up(first.session.recipient.core);
}

bool Gates::has_reopened() const {
  for (size_t core = 0; core < cores_.size(); ++core) {
    const bool is_awaited = !cores_[core].keeping_up.visits.empty() || !cores_[core].behind.visits.empty();
    if (is_awaited && !outbox_.is_backed_up(core)) return true;
  }
  return false;
}

}  // namespace pssp::delivery
