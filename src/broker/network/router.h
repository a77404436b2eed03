#pragma once

#include <deque>

#include "broker/network/interest.h"
#include "broker/network/postponed.h"
#include "broker/network/route.h"
#include "broker/routing/cached_filter_tree.h"

namespace pssp::network {

// Routes QoS 0 on one core. Every core knows all filters and all members of groups, so a message crosses the
// mesh only to where it is wanted, in one hop, and keeps its publisher's order.
//
// Messages come in stretches: consecutive ones from one session, or one batch from another core. They
// normally reach their subscriptions at once. If that would be too much work for one turn, the rest of the
// stretch becomes fan-outs, and its source has to wait until those have finished.
class Router {
 public:
  Router(messages::Mesh& mesh, size_t core, messages::MemoryAccount& memory, messages::Counters& counters,
         WorkBudget& work);

  // ---- Subscriptions

  // Once the change that this returns is in force, the subscription sees every publish on every core.
  // If `start_unix_ms` is still to come, it is *postponed*, and sees those from then on.
  ChangeNumber add(Subscription& subscription, const Interest& interest, uint64_t start_unix_ms = 0);
  // Whether a subscription that has not been withdrawn must be added anew, to have this start.
  static bool needs_new_start(const Subscription& subscription, uint64_t start_unix_ms);
  // Routes nothing new to the subscription. What other cores have sent to it, as a member of a group, has
  // arrived once the change returned is in force.
  ChangeNumber withdraw(Subscription& subscription);
  // Afterwards the subscription may be destroyed. In a group, another member reports what it missed.
  void remove(Subscription& subscription);
  // Tells the other cores to pass over a member of a group, or no longer.
  void set_congested(const Subscription& subscription, bool congested);
  // What a subscription that has not been withdrawn is routed by.
  Interest interest_of(const Subscription& subscription) const;
  bool is_in_force(ChangeNumber change) const { return port_.is_in_force(change); }

  // ---- Publishing

  // Returns false if the publisher has to end its stretch, and then wait for its fan-outs and for the mesh.
  bool publish(const wire::Content& content, const LiveTraits& traits);
  // The next message may have other contents at the address of the last.
  void forget_content() { member_content_ = nullptr; }
  // Returns the number of the stretch's last fan-out, if it has any.
  std::optional<uint64_t> end_stretch();
  bool has_finished(uint64_t fan_out) const { return fan_out <= finished_fan_outs_; }
  // Once this is in force, all that was sent to other cores before it has reached their subscriptions.
  ChangeNumber add_barrier() { return port_.add_barrier(); }
  bool is_mesh_backed_up() const { return port_.is_backed_up(); }

  // ---- The turn

  // One stage: handles what the other cores have sent, and says whether more may be waiting.
  bool receive();
  // One stage: serves the oldest fan-outs.
  void advance_fan_outs();
  bool has_fan_outs() const { return !fan_outs_.empty(); }
  // One stage: routes to the postponed subscriptions whose start has come.
  void add_postponed();
  Instant next_deadline() const {
    return postponed_.empty() ? kNever : postponed_.next_deadline(Now::read());
  }
  // Sends each other core its batch.
  void flush();

  size_t inbound_depth() const { return port_.inbound_depth(); }
  bool has_routes() const { return !routes_.empty(); }

 private:
  // A member of a group on this core.
  struct Member {
    Group* group = nullptr;
    Subscription* subscription = nullptr;  // Null once it has been removed.
  };

  // A member that has been removed. Its ID is free once `change` is in force.
  struct Departure {
    ChangeNumber change;
    messages::MemberId member;
  };

  ChangeNumber add_broadcast(Subscription& subscription, std::string_view filter);
  ChangeNumber add_member(Subscription& subscription, std::string_view filter, std::string_view share_group);

  // Adds a message to the run for this core's broadcast subscriptions of `routes`.
  void broadcast(std::span<Route* const> routes, std::string_view content, bool has_headers,
                 const LiveTraits& traits);
  void end_run() {
    if (!run_->empty()) offer_run();
  }
  [[gnu::noinline]] void offer_run();
  // Returns false if that has backed up the mesh.
  [[gnu::noinline]] bool publish_to_groups(Route& route, const wire::Content& content,
                                           const LiveTraits& traits);
  void offer_to_member(Subscription& member, std::string_view content, bool has_headers,
                       const LiveTraits& traits);
  // Returns false if the group has no member to report to.
  bool report_missed(Group& group, uint64_t messages);

  // What another core has sent.
  void apply(uint32_t core, const messages::MeshBatch& batch);
  void apply(uint32_t core, const messages::BroadcastChange& change);
  void apply(uint32_t core, const messages::MemberChange& change);
  void apply(uint32_t /*core*/, const messages::Barrier& /*change*/) {}
  void apply(const messages::Forward& forward, std::string_view content);

  Route& route_for(std::string_view filter);
  Group& group_for(std::string_view filter, std::string_view name);
  ChangeNumber announce(messages::MemberChange::Kind kind, messages::MemberId member);
  // Each removes its argument if nothing uses it.
  void prune(Group& group);
  void prune(Route& route);

  messages::MemoryAccount& memory_;
  messages::Counters& counters_;
  WorkBudget& work_;
  MeshPort port_;
  const uint32_t core_;
  routing::CachedFilterTree<Route> routes_;
  Postponed postponed_;

  std::shared_ptr<MessageRun> run_;  // The one that is being gathered.
  std::vector<Route*> run_routes_;   // Where it goes. Stale while it is empty.
  uint64_t runs_ = 0;                // How many have been begun.
  // The last large message of this stretch that went to a member: where it lay, and the copy that groups
  // share.
  const char* member_content_ = nullptr;
  std::shared_ptr<MessageRun> member_run_;

  std::deque<FanOut> fan_outs_;
  uint64_t finished_fan_outs_ = 0;
  bool stretch_has_fan_out_ = false;
  std::vector<uint64_t> peers_fan_outs_;  // By core: the last fan-out that a batch from there has caused.
  uint32_t next_peer_ = 0;                // The core whose batch is taken next.

  std::vector<Member> members_;  // By MemberId.
  std::vector<messages::MemberId> free_members_;
  std::deque<Departure> departures_;
};

}  // namespace pssp::network
