#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <map>
#include <vector>

#include "broker/network/mesh_port.h"
#include "broker/network/subscription.h"
#include "common/base/lazy.h"

namespace pssp::network {

// A member of a group, on any core.
struct Seat {
  Subscription* local;  // Null if the member is on another core.
  uint32_t core;
  messages::MemberId member;
  bool congested = false;  // What its core last said, if that is another.
};

// The members of one group, and this core's rotation through them.
class Seats {
 public:
  bool empty() const { return seats_.empty(); }
  const Seat& any() const { return seats_.front(); }

  void add(const Seat& seat);
  void remove(uint32_t core, messages::MemberId member);
  Seat& at(uint32_t core, messages::MemberId member) { return seats_[positions_.at({core, member})]; }

  // The next member that has room for `content` or, if none of the next few hundred has, simply the next.
  const Seat& choose(std::string_view content, WorkBudget& work);

 private:
  const Seat& rotate();

  std::vector<Seat> seats_;
  absl::flat_hash_map<std::pair<uint32_t, messages::MemberId>, size_t> positions_;  // By core and member.
  size_t next_ = 0;
};

struct Group {
  Route& route;
  std::string name;
  Seats seats;
  // This core's members, including those that have left but that another core may still send to.
  size_t local_members = 0;
};

// Who wants the messages that one filter matches.
struct Route {
  absl::InlinedVector<Subscription*, 1> broadcast;         // This core's broadcast subscriptions.
  std::vector<uint32_t> cores;                             // The other cores that have some.
  Lazy<std::map<std::string, Group, std::less<>>> groups;  // By name.
  std::string filter;
  ChangeNumber announced = 0;  // The change with which `broadcast` got its first.
  size_t fan_outs = 0;         // How many unfinished ones point here.

  bool is_unused() const { return broadcast.empty() && cores.empty() && groups->empty() && fan_outs == 0; }
};

// A run that is too much work for one turn, on its way to the broadcast subscriptions of some routes. These
// may come and go meanwhile: each that stays gets the run exactly once.
class FanOut {
 public:
  // Fan-outs are numbered from 1, and one is finished before the next is begun.
  FanOut(uint64_t number, std::shared_ptr<MessageRun> run, std::vector<Route*> routes)
      : number_(number), run_(std::move(run)), routes_(std::move(routes)) {}

  // Serves subscriptions until `work` is spent, and says whether it has finished.
  bool advance(WorkBudget& work, messages::Counters& counters);
  const std::vector<Route*>& routes() const { return routes_; }

 private:
  const uint64_t number_;
  const std::shared_ptr<MessageRun> run_;
  const std::vector<Route*> routes_;
  size_t route_ = 0;            // The index of the route that is being served.
  size_t unserved_ = SIZE_MAX;  // Its subscriptions from this index on have been.
};

}  // namespace pssp::network
