#include "broker/network/router.h"

#include <algorithm>

namespace pssp::network {

using messages::BroadcastChange;
using messages::MemberChange;

namespace {

bool is_to_come(uint64_t unix_ms) {
  return unix_ms != 0 && unix_ms > unix_milliseconds();
}

}  // namespace

Router::Router(messages::Mesh& mesh, size_t core, messages::MemoryAccount& memory,
               messages::Counters& counters, WorkBudget& work)
    : memory_(memory),
      counters_(counters),
      work_(work),
      port_(mesh, core, memory, counters),
      core_(static_cast<uint32_t>(core)),
      run_(std::make_shared<MessageRun>(memory)),
      peers_fan_outs_(mesh.cores()) {}

ChangeNumber Router::add(Subscription& subscription, const Interest& interest, uint64_t start_unix_ms) {
  if (is_to_come(start_unix_ms)) {
    postponed_.add({&subscription, interest, start_unix_ms});
    return 0;
  }
  return interest.share_group.empty() ? add_broadcast(subscription, interest.filter)
                                      : add_member(subscription, interest.filter, interest.share_group);
}

bool Router::needs_new_start(const Subscription& subscription, uint64_t start_unix_ms) {
  return subscription.route_ == nullptr || is_to_come(start_unix_ms);
}

void Router::add_postponed() {
  for (; !postponed_.empty() && !work_.is_spent(); work_.spend(WorkBudget::kJsonCost)) {
    const std::optional<Postponed::Item> due = postponed_.take_due(Now::read());
    if (!due) return;
    add(*due->subscription, due->interest);
    if (due->is_congested) set_congested(*due->subscription, true);
  }
}

Interest Router::interest_of(const Subscription& subscription) const {
  if (subscription.route_ == nullptr) return postponed_.interest_of(subscription);
  const std::optional<messages::MemberId> id = subscription.member_;
  return {subscription.route_->filter, id ? members_[*id].group->name : std::string()};
}

ChangeNumber Router::add_broadcast(Subscription& subscription, std::string_view filter) {
  end_run();
  Route& route = route_for(filter);
  if (route.broadcast.empty()) route.announced = port_.announce(BroadcastChange{route.filter, true});
  subscription.route_ = &route;
  subscription.position_ = static_cast<uint32_t>(route.broadcast.size());
  route.broadcast.push_back(&subscription);
  return route.announced;
}

ChangeNumber Router::add_member(Subscription& subscription, std::string_view filter,
                                std::string_view share_group) {
  end_run();
  if (free_members_.empty()) {
    free_members_.push_back(static_cast<messages::MemberId>(members_.size()));
    members_.emplace_back();
  }
  const messages::MemberId id = free_members_.back();
  free_members_.pop_back();
  Group& group = group_for(filter, share_group);
  members_[id] = {&group, &subscription};
  ++group.local_members;
  group.seats.add({&subscription, core_, id});
  subscription.route_ = &group.route;
  subscription.member_ = id;
  return announce(MemberChange::Kind::joined, id);
}

ChangeNumber Router::withdraw(Subscription& subscription) {
  end_run();
  Route* route = std::exchange(subscription.route_, nullptr);
  if (route == nullptr) {
    postponed_.take(subscription);
    return 0;
  }
  if (const std::optional<messages::MemberId> id = subscription.member_) {
    members_[*id].group->seats.remove(core_, *id);
    return announce(MemberChange::Kind::left, *id);
  }
  Subscription* last = route->broadcast.back();
  last->position_ = subscription.position_;
  route->broadcast[last->position_] = last;
  route->broadcast.pop_back();
  if (route->broadcast.empty()) {
    port_.announce(BroadcastChange{route->filter, false});
    prune(*route);
  }
  return 0;
}

void Router::remove(Subscription& subscription) {
  withdraw(subscription);
  const std::optional<messages::MemberId> id = std::exchange(subscription.member_, std::nullopt);
  if (!id) return;
  members_[*id].subscription = nullptr;
  departures_.push_back({port_.last_change(), *id});
  if (subscription.unreported_ > 0 && report_missed(*members_[*id].group, subscription.unreported_)) {
    subscription.forget_missed();
  }
}

void Router::set_congested(const Subscription& subscription, bool congested) {
  if (subscription.route_ == nullptr) return postponed_.set_congested(subscription, congested);
  if (!subscription.member_) return;
  announce(congested ? MemberChange::Kind::congested : MemberChange::Kind::relieved, *subscription.member_);
}

bool Router::publish(const wire::Content& content, const LiveTraits& traits) {
  bool may_go_on = true;
  port_.begin_message(traits.expiry_seconds);
  const std::span<Route* const> routes = routes_.match(content.topic);
  broadcast(routes, content.encoded, content.has_headers, traits);
  for (Route* route : routes) {
    for (const uint32_t core : route->cores) {
      may_go_on &= port_.forward_to_broadcast(core, content);
    }
    if (!route->groups->empty()) may_go_on &= publish_to_groups(*route, content, traits);
  }
  return may_go_on && !stretch_has_fan_out_;
}

std::optional<uint64_t> Router::end_stretch() {
  end_run();
  member_content_ = nullptr;
  member_run_.reset();
  if (!stretch_has_fan_out_) return std::nullopt;
  stretch_has_fan_out_ = false;
  return finished_fan_outs_ + fan_outs_.size();
}

inline void Router::broadcast(std::span<Route* const> routes, std::string_view content, bool has_headers,
                              const LiveTraits& traits) {
  // With a predicate, std::equal does not call memcmp for what is usually one pointer.
  if (run_->empty() || !run_->has_room_for(content) || run_->traits() != traits ||
      !std::equal(routes.begin(), routes.end(), run_routes_.begin(), run_routes_.end(), std::equal_to())) {
    end_run();
    if (std::all_of(routes.begin(), routes.end(), [](Route* route) { return route->broadcast.empty(); }))
      return;
    run_routes_.assign(routes.begin(), routes.end());
    run_->begin(++runs_, traits);
  }
  run_->add(content, has_headers);
}

void Router::offer_run() {
  size_t subscriptions = 0;
  for (const Route* route : run_routes_) subscriptions += route->broadcast.size();
  // Once a run of a stretch has to wait, the later ones do too, or they would overtake it.
  stretch_has_fan_out_ |= !work_.affords(subscriptions * (WorkBudget::kVisitCost + run_->bytes()));
  if (stretch_has_fan_out_) {
    for (Route* route : run_routes_) ++route->fan_outs;
    fan_outs_.emplace_back(finished_fan_outs_ + fan_outs_.size() + 1, run_, run_routes_);
  } else {
    work_.spend(subscriptions * WorkBudget::kVisitCost);
    for (const Route* route : run_routes_) {
      for (Subscription* subscription : route->broadcast) counters_.dropped += subscription->offer(run_);
    }
  }
  if (run_.use_count() == 1) return run_->clear();
  run_->charge();
  run_ = std::make_shared<MessageRun>(memory_);
}

void Router::advance_fan_outs() {
  while (!fan_outs_.empty() && fan_outs_.front().advance(work_, counters_)) {
    for (Route* route : fan_outs_.front().routes()) {
      --route->fan_outs;
      prune(*route);
    }
    fan_outs_.pop_front();
    ++finished_fan_outs_;
  }
}

bool Router::publish_to_groups(Route& route, const wire::Content& content, const LiveTraits& traits) {
  bool may_go_on = true;
  for (auto& [name, group] : route.groups.edit()) {
    if (group.seats.empty()) continue;
    const Seat& seat = group.seats.choose(content.encoded, work_);
    if (seat.local != nullptr) {
      offer_to_member(*seat.local, content.encoded, content.has_headers, traits);
    } else {
      may_go_on &= port_.forward_to_member(seat.core, seat.member, content);
    }
  }
  return may_go_on;
}

void Router::offer_to_member(Subscription& member, std::string_view content, bool has_headers,
                             const LiveTraits& traits) {
  end_run();
  if (content.size() < SendQueue::kWorthARecordBytes) {
    counters_.dropped += member.offer({content, has_headers, nullptr}, traits) ? 0 : 1;
    return;
  }
  if (content.data() != member_content_) {
    member_content_ = content.data();
    member_run_ = std::make_shared<MessageRun>(memory_);
    member_run_->begin(++runs_, traits);
    member_run_->add(content, has_headers);
    member_run_->charge();
  }
  counters_.dropped += member.offer(member_run_);
}

bool Router::report_missed(Group& group, uint64_t messages) {
  if (group.seats.empty()) return false;
  const Seat& seat = group.seats.any();
  if (seat.local != nullptr) {
    seat.local->miss(messages);
  } else {
    port_.report_missed(seat.core, {seat.member, messages});
  }
  return true;
}

// It takes one batch from each core in rotation, until a whole round has found none.
bool Router::receive() {
  bool awaits_fan_out = false;
  for (size_t idle_peers = 0; idle_peers < port_.cores();) {
    if (work_.is_spent()) return true;
    ++idle_peers;
    const uint32_t core = next_peer_;
    next_peer_ = (core + 1) % port_.cores();
    if (!has_finished(peers_fan_outs_[core])) {
      awaits_fan_out = true;
    } else if (const std::optional<messages::MeshBatch> batch = port_.receive(core)) {
      apply(core, *batch);
      idle_peers = 0;
    }
  }
  return awaits_fan_out;
}

void Router::apply(uint32_t core, const messages::MeshBatch& batch) {
  work_.spend(WorkBudget::kVisitCost * (1 + batch.changes.size()));
  work_.spend(WorkBudget::kFrameCost * batch.forwards.size());
  for (const messages::Forward& forward : batch.forwards) {
    apply(forward, batch.contents.view().substr(forward.first, forward.bytes));
  }
  peers_fan_outs_[core] = end_stretch().value_or(finished_fan_outs_);
  for (const messages::Missed& missed : batch.missed) {
    const Member& member = members_[missed.member];
    if (member.subscription != nullptr) {
      member.subscription->miss(missed.messages);
    } else {
      report_missed(*member.group, missed.messages);
    }
  }
  for (const messages::RouteChange& change : batch.changes) {
    std::visit([&](const auto& each) { apply(core, each); }, change);
  }
}

void Router::apply(const messages::Forward& forward, std::string_view content) {
  const LiveTraits traits{.expiry_seconds = forward.expiry_seconds};
  if (!forward.member) {
    return broadcast(routes_.match(wire::topic_of(content)), content, forward.has_headers, traits);
  }
  const Member& member = members_[*forward.member];
  if (member.subscription != nullptr)
    return offer_to_member(*member.subscription, content, forward.has_headers, traits);
  // The member's connection ended while this was on the way. Another member may have the publisher's later
  // messages already, so passing it on would break their order.
  ++counters_.dropped;
  report_missed(*member.group, 1);
}

void Router::apply(uint32_t core, const BroadcastChange& change) {
  Route& route = route_for(change.filter);
  if (change.wanted) return route.cores.push_back(core);
  std::erase(route.cores, core);
  prune(route);
}

void Router::apply(uint32_t core, const MemberChange& change) {
  Group& group = group_for(change.filter, change.share_group);
  switch (change.kind) {
    case MemberChange::Kind::joined:
      return group.seats.add({nullptr, core, change.member});
    case MemberChange::Kind::left:
      group.seats.remove(core, change.member);
      return prune(group);
    case MemberChange::Kind::congested:
    case MemberChange::Kind::relieved:
      group.seats.at(core, change.member).congested = change.kind == MemberChange::Kind::congested;
  }
}

void Router::flush() {
  while (!departures_.empty() && port_.is_in_force(departures_.front().change)) {
    const messages::MemberId id = departures_.front().member;
    departures_.pop_front();
    free_members_.push_back(id);
    Group& group = *std::exchange(members_[id].group, nullptr);
    --group.local_members;
    prune(group);
  }
  port_.flush();
}

Route& Router::route_for(std::string_view filter) {
  Route& route = routes_[filter];
  if (route.filter.empty()) route.filter = std::string(filter);  // Assigning a view would leave room to grow.
  return route;
}

Group& Router::group_for(std::string_view filter, std::string_view name) {
  Route& route = route_for(filter);
  auto& groups = route.groups.edit();
  if (const auto found = groups.find(name); found != groups.end()) return found->second;
  return groups.emplace(name, Group{route, std::string(name)}).first->second;
}

ChangeNumber Router::announce(MemberChange::Kind kind, messages::MemberId member) {
  const Group& group = *members_[member].group;
  return port_.announce(MemberChange{kind, group.route.filter, group.name, member});
}

void Router::prune(Group& group) {
  if (!group.seats.empty() || group.local_members > 0) return;
  Route& route = group.route;
  auto& groups = route.groups.edit();
  groups.erase(groups.find(group.name));
  prune(route);
}

void Router::prune(Route& route) {
  if (route.is_unused()) routes_.erase(route.filter);
}

}  // namespace pssp::network
