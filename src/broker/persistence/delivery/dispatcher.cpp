#include "broker/persistence/delivery/dispatcher.h"

namespace pssp::delivery {
namespace {

// One visit to a cursor may spend one of this many shares of the budget, or of fewer if the budget is small.
// With smaller shares, cursors would get their deliveries in runs too short to share a write to the socket.
constexpr int64_t kMaxShares = 32;
constexpr int64_t kMinShareOperations = 256;

}  // namespace

Dispatcher::Dispatcher(const store::TopicTable& topics, CursorSet& cursors, Outbox& outbox,
                       messages::StorageStats& stats, Now now)
    : cursors_(cursors),
      outbox_(outbox),
      stats_(stats),
      gates_(outbox),
      scheduler_(topics, gates_),
      recent_time_(now.steady) {}

void Dispatcher::dispatch(Now now, Budget& budget) {
  recent_time_ = running_time(now);
  if (now.unix_ms() > cursors_.lifetimes().unix_ms()) cursors_.lifetimes().advance(now);
  const Sending sending{recent_time_, outbox_, gates_, scheduler_, stats_};
  scheduler_.resume_cores();
  if (erasure_changes_ != cursors_.erasure_changes()) activate_after_erasure(budget);

  // Cursors that keep up go first, but only with half of the budget, so that the others cannot starve. Each
  // kind then gets what the other has left.
  const int64_t shares = std::clamp<int64_t>(budget.operations_left() / kMinShareOperations, 2, kMaxShares);
  const Budget share = budget.part(shares);
  Budget first_half = budget.part(2);
  const Budget share_of_first_half = first_half.part(shares / 2);
  while (!first_half.is_spent() && visit_next(Pace::keeping_up, sending, share_of_first_half)) {
  }
  while (!budget.is_spent() &&
         (visit_next(Pace::behind, sending, share) || visit_next(Pace::keeping_up, sending, share))) {
  }
}

// A cursor that has deliveries out may have nothing else to wake it, and some of those may be erased.
void Dispatcher::activate_after_erasure(Budget& budget) {
  erasure_changes_ = cursors_.erasure_changes();
  for (const auto& [id, cursor] : cursors_.by_id()) {
    if (!cursor->members().empty() && cursor->backlog().has_unsettled()) scheduler_.activate(*cursor);
  }
  budget.spend(std::ssize(cursors_.by_id()) / store::cost::kPostingsPerOperation);
}

// Returns whether there was a cursor to visit.
bool Dispatcher::visit_next(Pace pace, const Sending& sending, Budget share) {
  Cursor* cursor = scheduler_.begin_visit(pace, sending.now);
  if (cursor == nullptr) return false;
  const uint64_t lost_before = stats_.lost_to_retention;
  if (cursor->dispatch(sending, share)) cursors_.mark_unsaved(*cursor);
  if (stats_.lost_to_retention > lost_before) {
    loss_log_.write(sending.now, log::Level::warning, "a cursor lost messages that passed their age limit",
                    {{"cursorId", cursor->id()},
                     {"filter", cursor->key().filter},
                     {"name", cursor->key().name},
                     {"messages", stats_.lost_to_retention - lost_before}});
  }
  scheduler_.finish_visit(*cursor, share.is_spent());
  share.spend(store::cost::kCursorVisit);
  return true;
}

Instant Dispatcher::next_deadline() const {
  if (scheduler_.has_visits() || gates_.has_reopened() || erasure_changes_ != cursors_.erasure_changes())
    return {};
  const Instant deadline = scheduler_.next_deadline();
  return deadline == kNever ? kNever : deadline + paused_for_;
}

}  // namespace pssp::delivery
