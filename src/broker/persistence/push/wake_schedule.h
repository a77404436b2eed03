#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/node_hash_map.h>

#include "broker/config/config.h"
#include "broker/messages/management_requests.h"
#include "broker/persistence/push/inboxes.h"
#include "broker/persistence/push/matcher.h"
#include "broker/persistence/store/budget.h"
#include "common/io/timer_queue.h"

namespace pssp::push {

using Outcome = messages::WakeOutcome;

// Decides when each lease is owed a wake, and who may send it. It holds no clock and no SQL.
//
//   idle -> waiting (grace, backoff) -> pending -> claimed -> idle, or waiting again
//
// A lease that a message has matched stays idle, in the matcher's queue, until its grace is over.
// A lease has one wake at a time. Each step asks the inboxes anew, so an acknowledgement or a lost grant
// needs no hook here.
class WakeSchedule {
 public:
  WakeSchedule(const config::Push& settings, Inboxes& inboxes) : settings_(settings), inboxes_(inboxes) {}

  // A lease keeps its address and terms between these two. remove() voids its claim.
  void add(Lease& lease, const Now& now);
  void remove(Lease& lease);

  bool is_unwatched(store::TopicId topic) const { return matcher_.is_unwatched(topic); }
  void forget_unwatched() { matcher_.forget_unwatched(); }
  void on_stored(store::TopicId topic, std::string_view name, const Now& now);

  // Reviews the leases that have fallen due, as far as `budget` goes.
  void advance(const Now& now, store::Budget& budget);
  Instant next_due() const { return std::min(timers_.next_deadline(), matcher_.next_due()); }
  bool has_pending() const { return !pending_.empty(); }

  // Oldest first. It may find none although has_pending().
  std::vector<const Lease*> claim(const std::string& claim_id, size_t limit, const Now& now);
  bool revalidate(const std::string& claim_id, const std::string& wake_id, const Now& now);
  // False, and nothing changes, unless the claim still holds that wake.
  bool finish(const std::string& claim_id, const std::string& wake_id, Outcome outcome,
              std::chrono::milliseconds retry_after, const Now& now);

  // The leases whose Wake has changed since it was last saved. Whoever saves them clears it.
  absl::flat_hash_set<Lease*>& unsaved() { return unsaved_; }

 private:
  // Where a lease that is not idle waits.
  struct Slot {
    Slot(io::TimerQueue<Lease*>& timers, Lease& lease) : timer(timers, &lease), pending_place(lease) {}

    io::Timer<Lease*> timer;  // When a waiting lease is reviewed, or a claim lapses.
    delivery::Place<Lease> pending_place;
  };

  void review(Lease& lease, const Now& now);
  void enter(Lease& lease, Lease::Phase phase, Instant due = {});
  Lease* find_claimed(const std::string& claim_id, const std::string& wake_id, const Now& now);
  void count_failure(Lease& lease);
  void close_wake(Lease& lease);

  const config::Push settings_;
  Inboxes& inboxes_;
  Matcher matcher_;
  io::TimerQueue<Lease*> timers_;
  delivery::Line<Lease> pending_;
  absl::node_hash_map<const Lease*, Slot> slots_;
  absl::flat_hash_map<std::string, Lease*> by_wake_id_;
  absl::flat_hash_set<Lease*> unsaved_;
};

}  // namespace pssp::push
