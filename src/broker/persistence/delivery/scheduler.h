#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <deque>
#include <span>

#include "broker/persistence/delivery/cursor.h"
#include "broker/routing/filter_tree.h"

namespace pssp::delivery {

// Knows which cursors have something to do: a new message, room in a window, or a timer. Only cursors with a
// member are routed to, so a publish costs nothing for each that is offline.
class Scheduler {
 public:
  explicit Scheduler(const store::TopicTable& topics) : topics_(topics) {}

  // From its first member to its last.
  void attach(Cursor& cursor);
  void detach(Cursor& cursor);

  // Straight after their commit. Returns how many offers that made.
  size_t offer(std::span<const Posting> postings);

  // An attached cursor may have something to send.
  void activate(Cursor& cursor) { activate(attached_.at(cursor.id())); }
  bool has_active() const { return !active_.empty(); }
  // In the order of activation; null if there is none.
  Cursor* take_active();

  // Makes sure that an attached cursor is due no later than its next deadline.
  void watch(Cursor& cursor);
  Instant next_deadline() const { return timers_.empty() ? kNever : timers_.begin()->first; }
  Cursor* take_due(Instant now);

 private:
  struct Slot {
    Cursor* cursor;
    bool is_active = false;
    Instant due = kNever;
  };

  using Listeners = std::vector<Slot*>;

  // The filters that match one topic, as of `epoch`.
  struct Route {
    uint64_t epoch = 0;
    absl::InlinedVector<const Listeners*, 2> filters;
  };

  void activate(const std::unique_ptr<Slot>& slot) { activate(*slot); }
  void activate(Slot& slot) {
    if (!std::exchange(slot.is_active, true)) active_.push_back(slot.cursor->id());
  }
  const Route& route_of(TopicId topic);

  const store::TopicTable& topics_;
  absl::flat_hash_map<store::CursorId, std::unique_ptr<Slot>> attached_;
  routing::FilterTree<Listeners> listeners_;
  std::vector<Route> routes_;  // By topic.
  uint64_t epoch_ = 1;         // Rises when a filter comes or goes.
  std::deque<store::CursorId> active_;
  absl::btree_set<std::pair<Instant, store::CursorId>> timers_;
};

}  // namespace pssp::delivery
