#include "broker/persistence/retained/walks.h"

namespace pssp::retained {
namespace {

// What one visit may spend, so that a walk over many values does not delay one over a few.
constexpr int64_t kVisitOperations = 256;

}  // namespace

Walks::Walks(store::Store& store, Values& values, Sender& sender, delivery::Exchange& exchange,
             delivery::Outbox& outbox)
    : committer_(store.committer),
      values_(values),
      exchange_(exchange),
      outbox_(outbox),
      shared_{store.log, values, sender},
      awaiting_core_(outbox.cores()) {
  values_.set_observer(this);
}

void Walks::begin(delivery::Subscription& subscription) {
  WalkStart* earlier = WalkStart::of(subscription);
  if (earlier == nullptr || earlier->walk() == nullptr) exchange_.hold(subscription);
  auto walk = std::make_unique<Walk>(shared_, subscription);
  const messages::SessionId session = subscription.session.recipient.session;
  awaiting_session_[session].push_back(walk->place);
  subscription.prelude = std::move(walk);
  committer_.when_durable([this, session] { wake(session); });
}

void Walks::wake(messages::SessionId session) {
  if (awaiting_session_.empty()) return;
  if (auto waiting = awaiting_session_.extract(session)) ready_.append(waiting.mapped());
}

bool Walks::has_work() const {
  for (size_t core = 0; core < awaiting_core_.size(); ++core) {
    if (!awaiting_core_[core].empty() && !outbox_.is_backed_up(core)) return true;
  }
  return !ready_.empty();
}

void Walks::advance(Now now, store::Budget& budget) {
  for (size_t core = 0; core < awaiting_core_.size(); ++core) {
    if (!awaiting_core_[core].empty() && !outbox_.is_backed_up(core)) ready_.append(awaiting_core_[core]);
  }
  while (!ready_.empty() && !budget.is_spent()) {
    store::Budget share = budget.part(std::max<int64_t>(1, budget.operations_left() / kVisitOperations));
    visit(ready_.pop_front(), now, share);
    share.spend(store::cost::kCursorVisit);
  }
}

void Walks::visit(Walk& walk, Now now, store::Budget& budget) {
  delivery::Subscription& subscription = walk.subscription();
  const auto [session, core] = subscription.session.recipient;
  if (outbox_.is_backed_up(core)) return awaiting_core_[core].push_back(walk.place);
  const bool may_send =
      subscription.phase == delivery::Subscription::Phase::receiving && subscription.holds == 1;
  switch (may_send ? walk.advance(now, budget) : Walk::Outcome::out_of_room) {
    case Walk::Outcome::ended:
      subscription.prelude = std::make_unique<WalkStart>(walk.last_serial());
      return exchange_.release(subscription);
    case Walk::Outcome::out_of_budget:
      return ready_.push_back(walk.place);
    case Walk::Outcome::out_of_room:
      return awaiting_session_[session].push_back(walk.place);
  }
}

void Walks::on_outdated(const Values::Entry& entry) {
  if (shared_.unended.empty()) return;
  shared_.by_filter.match(entry.value->topic(), [&entry](const delivery::Line<Walk>& walks) {
    for (const delivery::Place<Walk>& place : walks) place.owner.on_outdated(entry);
  });
}

void Walks::on_erased(const store::Erasure& erasure) {
  for (const delivery::Place<Walk>& place : shared_.unended) place.owner.on_erased(erasure);
}

}  // namespace pssp::retained
