#pragma once

#include <deque>

#include "broker/network/mesh_port.h"
#include "broker/network/subscriber.h"
#include "broker/routing/cached_filter_tree.h"

namespace pssp::network {

// A member of a group, on any core.
struct Seat {
  Subscriber* local;  // Null on another core.
  uint32_t core;
  messages::MemberId member;
  bool congested = false;  // As its core last said.
};

struct Group {
  Route& route;
  std::string name;
  std::vector<Seat> seats;
  size_t turn = 0;
  size_t local_members = 0;  // With those that have left, but that another core may still name.
};

// Who wants the messages that one filter matches.
struct Route {
  std::vector<Subscriber*> subscribers;  // This core's broadcast ones.
  std::vector<uint32_t> cores;           // The others that have some.
  std::vector<std::unique_ptr<Group>> groups;
  std::string filter;
  ChangeNumber announced = 0;  // When `subscribers` got its first.
};

// Routes QoS 0 on one core. Every core knows all filters and all members of groups, so a message crosses the
// mesh only to where it is wanted, in one hop, and keeps its publisher's order.
class Router {
 public:
  Router(messages::Mesh& mesh, size_t core, Resources& resources)
      : resources_(resources), port_(mesh, core, resources), core_(static_cast<uint32_t>(core)) {}

  // An empty `share_group` is broadcast. It sees every publish made after the change returned is in force.
  ChangeNumber add(Subscriber& subscriber, std::string_view filter, std::string_view share_group);
  // Routes nothing new to it. What other cores have sent it has arrived once the change returned is in force.
  ChangeNumber withdraw(Subscriber& subscriber);
  // Afterwards it may be destroyed. In a group, what it missed or will miss is reported by another member.
  void remove(Subscriber& subscriber);
  // Tells the other cores to pass over a member, or no longer.
  void set_congested(const Subscriber& subscriber, bool congested);
  bool is_in_force(ChangeNumber change) const { return port_.is_in_force(change); }

  // False if the publisher has to wait until the mesh is no longer backed up.
  bool publish(const wire::Content& content);
  // After a stretch of publish(): only now are the last of them sure to be in this core's outboxes.
  void end_run() {
    if (!run_.empty()) offer_run();
  }
  bool is_backed_up() const { return port_.is_backed_up(); }

  // Handles a turn's share of what the other cores sent, and says whether more may be waiting.
  bool receive();
  // At the end of each turn.
  void flush();
  size_t inbound_depth() const { return port_.inbound_depth(); }
  bool has_routes() const { return !routes_.empty(); }

 private:
  struct Member {
    Group* group = nullptr;
    Subscriber* subscriber = nullptr;  // Null once removed.
  };

  struct Departure {
    ChangeNumber change;
    messages::MemberId member;
  };

  void offer(Subscriber& subscriber, std::string_view content, bool has_headers) {
    end_run();
    if (!subscriber.offer(content, has_headers)) ++resources_.counters.dropped;
  }

  // To this core's broadcast subscribers of `routes`.
  void broadcast(std::span<Route* const> routes, std::string_view content, bool has_headers);
  [[gnu::noinline]] void offer_run();
  [[gnu::noinline]] bool publish_to(Group& group, const wire::Content& content);
  // False if the group has no member.
  bool report_missed(Group& group, uint64_t messages);

  void apply(uint32_t core, const messages::MeshBatch& batch);
  void apply(uint32_t core, const messages::RouteChange& change);
  void apply(const messages::Forward& forward, std::string_view content);

  Route& route_for(std::string_view filter);
  ChangeNumber announce(messages::RouteChange::Kind kind, messages::MemberId member);
  void prune(Route& route);

  Resources& resources_;
  MeshPort port_;
  const uint32_t core_;
  routing::CachedFilterTree<Route> routes_;
  MessageRun run_;
  std::vector<Route*> run_routes_;  // Stale while `run_` is empty.
  std::vector<Member> members_;     // By MemberId.
  std::vector<messages::MemberId> free_members_;
  std::deque<Departure> departures_;
};

}  // namespace pssp::network
