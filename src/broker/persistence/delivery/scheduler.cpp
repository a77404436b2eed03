#include "broker/persistence/delivery/scheduler.h"

namespace pssp::delivery {

void Scheduler::attach(Cursor& cursor) {
  Slot* slot = (attached_[cursor.id()] = std::make_unique<Slot>(&cursor)).get();
  Listeners& listeners = listeners_[cursor.key().filter];
  if (listeners.empty()) ++epoch_;
  listeners.push_back(slot);
  watch(cursor);
}

void Scheduler::detach(Cursor& cursor) {
  const std::unique_ptr<Slot> slot = std::move(attached_.extract(cursor.id()).mapped());
  timers_.erase({slot->due, cursor.id()});
  Listeners& listeners = listeners_[cursor.key().filter];
  std::erase(listeners, slot.get());
  if (!listeners.empty()) return;
  listeners_.erase(cursor.key().filter);
  ++epoch_;
}

const Scheduler::Route& Scheduler::route_of(TopicId topic) {
  Route& route = routes_[topic];
  if (std::exchange(route.epoch, epoch_) != epoch_) {
    route.filters.clear();
    listeners_.match(topics_[topic].name,
                     [&route](Listeners& listeners) { route.filters.push_back(&listeners); });
  }
  return route;
}

size_t Scheduler::offer(std::span<const Posting> postings) {
  if (listeners_.empty()) return 0;
  routes_.resize(topics_.size());
  size_t offers = 0;
  for (const Posting& posting : postings) {
    for (const Listeners* listeners : route_of(posting.topic).filters) {
      offers += listeners->size();
      for (Slot* slot : *listeners) {
        slot->cursor->backlog().offer(posting);
        activate(*slot);
      }
    }
  }
  return offers;
}

Cursor* Scheduler::take_active() {
  while (!active_.empty()) {
    const auto found = attached_.find(active_.front());
    active_.pop_front();
    if (found != attached_.end() && std::exchange(found->second->is_active, false))
      return found->second->cursor;
  }
  return nullptr;
}

// A deadline that moves later keeps its early timer, which fires for nothing. Acknowledgements then cost no
// update.
void Scheduler::watch(Cursor& cursor) {
  const Instant deadline = cursor.next_deadline();
  if (deadline == kNever) return;
  Slot& slot = *attached_.at(cursor.id());
  if (deadline >= slot.due) return;
  timers_.erase({slot.due, cursor.id()});
  timers_.emplace(slot.due = deadline, cursor.id());
}

Cursor* Scheduler::take_due(Instant now) {
  if (next_deadline() > now) return nullptr;
  Slot& slot = *attached_.at(timers_.extract(timers_.begin()).value().second);
  slot.due = kNever;
  return slot.cursor;
}

}  // namespace pssp::delivery
