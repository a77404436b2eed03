#pragma once

#include <absl/container/btree_set.h>

#include "broker/network/router.h"

namespace pssp::network {

// What a session's subscriptions have in common towards the router, in any protocol: the route changes that
// they wait for, their congestion, and the gaps that they have yet to report.
class SessionRoutes {
 public:
  SessionRoutes(Router& router, SendQueue& queue) : router_(router), queue_(queue) {}

  Router& router() { return router_; }
  SendQueue& queue() { return queue_; }
  io::Line<Subscription>& owing_gaps() { return owing_gaps_; }

  // Routes to `subscription`, and holds the session's output until every core does.
  void add(Subscription& subscription, const Interest& interest, const auth::PackedPrincipal& principal) {
    const ChangeNumber change = router_.add(subscription, interest, interest.start_unix_ms(principal));
    held_for_ = std::max(held_for_.value_or(change), change);
    if (congested_) router_.set_congested(subscription, true);
  }
  // The grant of a subscription that has been added may have another notBefore now.
  void follow_grant(Subscription& subscription, const Interest& interest,
                    const auth::PackedPrincipal& principal) {
    if (!Router::needs_new_start(subscription, interest.start_unix_ms(principal))) return;
    router_.remove(subscription);
    add(subscription, interest, principal);
  }
  // The send queue holds a SUBACK, and some core does not yet route to that subscription.
  bool holds_output() const { return held_for_.has_value(); }

  // A subscription is *leaving* from its withdrawal until what other cores have sent to it has arrived.
  void add_leaving(ChangeNumber withdrawal, uint32_t id) { leaving_.emplace(withdrawal, id); }
  void remove_leaving(ChangeNumber withdrawal, uint32_t id) { leaving_.erase({withdrawal, id}); }

  // The earliest route change for which advance() has to be called, once it is in force.
  std::optional<ChangeNumber> awaited_change() const {
    if (leaving_.empty()) return held_for_;
    const ChangeNumber withdrawal = leaving_.begin()->first;
    return std::min(held_for_.value_or(withdrawal), withdrawal);
  }
  // Whether advance() has something to do once the socket has taken more.
  bool awaits_room() const { return congested_ || !owing_gaps_.empty(); }

  // Does what waited for the other cores, or for room in the send queue. `entries` maps each ID to something
  // that has a `subscription`. end(id) is called for each that has left, and must call remove_leaving().
  template <typename Entries, typename End>
  void advance(Entries& entries, End end) {
    if (held_for_ && router_.is_in_force(*held_for_)) held_for_.reset();
    while (!leaving_.empty() && router_.is_in_force(leaving_.begin()->first)) end(leaving_.begin()->second);
    if (queue_.is_congested(congested_) != congested_) {
      congested_ = !congested_;
      for (auto& [id, entry] : entries) router_.set_congested(entry.subscription, congested_);
    }
    // What is left over is reported when the socket has taken more, which brings the session back here.
    while (!owing_gaps_.empty() && !queue_.is_lagging() && !queue_.has_too_many_replies()) {
      owing_gaps_.front().report_missed();
    }
  }

  // For a session that ends. Its client may never read a gap, so in a group that is left to a member on
  // another connection.
  template <typename Entries>
  void remove_all(Entries& entries) {
    for (auto& [id, entry] : entries) router_.withdraw(entry.subscription);
    for (auto& [id, entry] : entries) router_.remove(entry.subscription);
    leaving_.clear();
    held_for_.reset();
  }

 private:
  Router& router_;
  SendQueue& queue_;
  io::Line<Subscription> owing_gaps_;
  absl::btree_set<std::pair<ChangeNumber, uint32_t>> leaving_;  // By withdrawal, then subscription ID.
  std::optional<ChangeNumber> held_for_;                        // No output leaves until this is in force.
  bool congested_ = false;  // What the other cores have been told about this session's members of groups.
};

}  // namespace pssp::network
