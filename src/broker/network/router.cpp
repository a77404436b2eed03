#include "broker/network/router.h"

#include <algorithm>

namespace pssp::network {
namespace {

constexpr size_t kMeshBatchesPerTurn = 8;

Group& group_for(Route& route, std::string_view name) {
  for (const std::unique_ptr<Group>& group : route.groups) {
    if (group->name == name) return *group;
  }
  return *route.groups.emplace_back(std::make_unique<Group>(Group{route, std::string(name)}));
}

auto find_seat(Group& group, uint32_t core, messages::MemberId member) {
  const auto seat = std::find_if(group.seats.begin(), group.seats.end(),
                                 [&](const Seat& s) { return s.core == core && s.member == member; });
  PSSP_CHECK(seat != group.seats.end());
  return seat;
}

const Seat& take_turn(Group& group) {
  if (group.turn >= group.seats.size()) group.turn = 0;
  return group.seats[group.turn++];
}

// The next member that has room or, if none has, simply the next.
const Seat& choose_seat(Group& group, std::string_view content) {
  for (size_t tried = 0; tried < group.seats.size(); ++tried) {
    const Seat& seat = take_turn(group);
    if (seat.local != nullptr ? seat.local->has_room_for(content) : !seat.congested) return seat;
  }
  return take_turn(group);
}

}  // namespace

ChangeNumber Router::add(Subscriber& subscriber, std::string_view filter, std::string_view share_group) {
  end_run();
  Route& route = route_for(filter);
  subscriber.route_ = &route;
  if (share_group.empty()) {
    if (route.subscribers.empty()) {
      route.announced =
          port_.announce({messages::RouteChange::Kind::added, route.filter, {}, messages::kNoMember});
    }
    subscriber.position_ = static_cast<uint32_t>(route.subscribers.size());
    route.subscribers.push_back(&subscriber);
    return route.announced;
  }
  if (free_members_.empty()) {
    free_members_.push_back(static_cast<messages::MemberId>(members_.size()));
    members_.emplace_back();
  }
  subscriber.member_ = free_members_.back();
  free_members_.pop_back();
  Group& group = group_for(route, share_group);
  members_[subscriber.member_] = {&group, &subscriber};
  ++group.local_members;
  group.seats.push_back({&subscriber, core_, subscriber.member_});
  return announce(messages::RouteChange::Kind::added, subscriber.member_);
}

ChangeNumber Router::withdraw(Subscriber& subscriber) {
  end_run();
  Route* route = std::exchange(subscriber.route_, nullptr);
  if (route == nullptr) return 0;
  if (subscriber.member_ != messages::kNoMember) {
    Group& group = *members_[subscriber.member_].group;
    group.seats.erase(find_seat(group, core_, subscriber.member_));
    return announce(messages::RouteChange::Kind::removed, subscriber.member_);
  }
  Subscriber* last = route->subscribers.back();
  last->position_ = subscriber.position_;
  route->subscribers[last->position_] = last;
  route->subscribers.pop_back();
  if (route->subscribers.empty()) {
    port_.announce({messages::RouteChange::Kind::removed, route->filter, {}, messages::kNoMember});
    prune(*route);
  }
  return 0;
}

void Router::remove(Subscriber& subscriber) {
  withdraw(subscriber);
  const messages::MemberId id = std::exchange(subscriber.member_, messages::kNoMember);
  if (id == messages::kNoMember) return;
  members_[id].subscriber = nullptr;
  departures_.push_back({port_.last_change(), id});
  if (subscriber.unreported_ > 0 && report_missed(*members_[id].group, subscriber.unreported_)) {
    subscriber.unreported_ = 0;
  }
}

void Router::set_congested(const Subscriber& subscriber, bool congested) {
  if (subscriber.route_ == nullptr || subscriber.member_ == messages::kNoMember) return;
  announce(congested ? messages::RouteChange::Kind::congested : messages::RouteChange::Kind::relieved,
           subscriber.member_);
}

bool Router::publish(const wire::Content& content) {
  bool may_go_on = true;
  port_.begin_message();
  const std::span<Route* const> routes = routes_.match(content.topic);
  broadcast(routes, content.encoded, content.has_headers);
  for (Route* route : routes) {
    for (const uint32_t core : route->cores) {
      may_go_on &= port_.forward(core, messages::kNoMember, content.encoded, content.has_headers);
    }
    for (const std::unique_ptr<Group>& group : route->groups) may_go_on &= publish_to(*group, content);
  }
  return may_go_on;
}

inline void Router::broadcast(std::span<Route* const> routes, std::string_view content, bool has_headers) {
  // With a predicate, std::equal does not call memcmp for what is usually one pointer.
  if (run_.empty() || !run_.has_room_for(content) ||
      !std::equal(routes.begin(), routes.end(), run_routes_.begin(), run_routes_.end(), std::equal_to())) {
    end_run();
    if (std::all_of(routes.begin(), routes.end(), [](Route* route) { return route->subscribers.empty(); }))
      return;
    run_routes_.assign(routes.begin(), routes.end());
  }
  run_.add(content, has_headers);
}

void Router::offer_run() {
  for (const Route* route : run_routes_) {
    for (Subscriber* subscriber : route->subscribers) resources_.counters.dropped += subscriber->offer(run_);
  }
  run_.clear();
}

bool Router::publish_to(Group& group, const wire::Content& content) {
  if (group.seats.empty()) return true;
  const Seat& seat = choose_seat(group, content.encoded);
  if (seat.local == nullptr)
    return port_.forward(seat.core, seat.member, content.encoded, content.has_headers);
  offer(*seat.local, content.encoded, content.has_headers);
  return true;
}

bool Router::report_missed(Group& group, uint64_t messages) {
  if (group.seats.empty()) return false;
  const Seat& seat = group.seats.front();
  if (seat.local != nullptr) {
    seat.local->miss(messages);
  } else {
    port_.report_missed(seat.core, {seat.member, messages});
  }
  return true;
}

bool Router::receive() {
  bool more = false;
  for (uint32_t core = 0; core < port_.cores(); ++core) {
    for (size_t taken = 1; const std::optional<messages::MeshBatch> batch = port_.receive(core); ++taken) {
      apply(core, *batch);
      if (taken == kMeshBatchesPerTurn || resources_.is_turn_full()) {
        more = true;
        break;
      }
    }
  }
  return more;
}

void Router::apply(uint32_t core, const messages::MeshBatch& batch) {
  for (const messages::Forward& forward : batch.forwards) {
    apply(forward, batch.contents.view().substr(forward.first, forward.bytes));
  }
  end_run();
  for (const messages::Missed& missed : batch.missed) {
    const Member& member = members_[missed.member];
    if (member.subscriber != nullptr) {
      member.subscriber->miss(missed.messages);
    } else {
      report_missed(*member.group, missed.messages);
    }
  }
  for (const messages::RouteChange& change : batch.changes) apply(core, change);
}

void Router::apply(const messages::Forward& forward, std::string_view content) {
  if (forward.member == messages::kNoMember) {
    return broadcast(routes_.match(wire::topic_of(content)), content, forward.has_headers);
  }
  const Member& member = members_[forward.member];
  if (member.subscriber != nullptr) return offer(*member.subscriber, content, forward.has_headers);
  // Its connection ended while this was on the way. Another member may have the publisher's later messages
  // already, so passing it on would break their order.
  ++resources_.counters.dropped;
  report_missed(*member.group, 1);
}

void Router::apply(uint32_t core, const messages::RouteChange& change) {
  using Kind = messages::RouteChange::Kind;
  Route& route = route_for(change.filter);
  if (change.share_group.empty()) {
    if (change.kind == Kind::added) return route.cores.push_back(core);
    std::erase(route.cores, core);
    return prune(route);
  }
  Group& group = group_for(route, change.share_group);
  if (change.kind == Kind::added) return group.seats.push_back({nullptr, core, change.member});
  const auto seat = find_seat(group, core, change.member);
  if (change.kind == Kind::removed) {
    group.seats.erase(seat);
    return prune(route);
  }
  seat->congested = change.kind == Kind::congested;
}

void Router::flush() {
  end_run();
  while (!departures_.empty() && port_.is_in_force(departures_.front().change)) {
    const messages::MemberId id = departures_.front().member;
    departures_.pop_front();
    free_members_.push_back(id);
    Group& group = *std::exchange(members_[id].group, nullptr);
    --group.local_members;
    prune(group.route);
  }
  port_.flush();
}

Route& Router::route_for(std::string_view filter) {
  Route& route = routes_[filter];
  if (route.filter.empty()) route.filter = filter;
  return route;
}

ChangeNumber Router::announce(messages::RouteChange::Kind kind, messages::MemberId member) {
  const Group& group = *members_[member].group;
  return port_.announce({kind, group.route.filter, group.name, member});
}

void Router::prune(Route& route) {
  std::erase_if(route.groups,
                [](const auto& group) { return group->seats.empty() && group->local_members == 0; });
  if (route.subscribers.empty() && route.cores.empty() && route.groups.empty()) routes_.erase(route.filter);
}

}  // namespace pssp::network
