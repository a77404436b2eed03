#pragma once

#include <absl/container/flat_hash_map.h>

#include <set>

#include "broker/config/config.h"
#include "broker/messages/management_requests.h"
#include "broker/persistence/push/inboxes.h"
#include "broker/persistence/push/matcher.h"

namespace pssp::push {

using Outcome = messages::WakeOutcome;

// Decides when each lease is owed a wake, and who may send it. It holds no clock and no SQL.
//
//   idle -> waiting (grace, backoff) -> pending -> claimed -> idle, or waiting again
//
// A lease has one wake at a time. Each step asks the inboxes anew, so an acknowledgement or a lost grant
// needs no hook here.
class Outbox {
 public:
  Outbox(const config::Push& settings, Inboxes& inboxes) : settings_(settings), inboxes_(inboxes) {}

  // A lease keeps its address and terms between these two. remove() voids its claim.
  void add(Lease& lease, const Now& now);
  void remove(Lease& lease);

  bool is_unwatched(store::TopicId topic) const { return matcher_.is_unwatched(topic); }
  void on_stored(store::TopicId topic, std::string_view name, const Now& now);

  // Does a bounded share of what has fallen due.
  void advance(const Now& now);
  Instant next_due() const { return timers_.empty() ? kNever : timers_.begin()->first; }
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
  using Queue = std::set<std::pair<Instant, Lease*>>;

  void review(Lease& lease, const Now& now);
  void enter(Lease& lease, Lease::Phase phase, Instant due = {});
  Queue* queue_of(Lease::Phase phase);
  Lease* find_claimed(const std::string& claim_id, const std::string& wake_id, const Now& now);
  void count_failure(Lease& lease);
  void close_wake(Lease& lease);

  const config::Push settings_;
  Inboxes& inboxes_;
  Matcher matcher_;
  Queue timers_;  // Waiting leases by when they are reviewed, and claimed ones by when the claim lapses.
  Queue pending_;
  absl::flat_hash_map<std::string, Lease*> by_wake_id_;
  absl::flat_hash_set<Lease*> unsaved_;
  std::vector<Lease*> matches_;
};

}  // namespace pssp::push
