#include "broker/network/route.h"

#include <algorithm>

namespace pssp::network {
namespace {

// Without a limit, each message to a large group that has no room would visit all of it.
constexpr size_t kMostSeatsTried = 256;

}  // namespace

void Seats::add(const Seat& seat) {
  positions_[{seat.core, seat.member}] = seats_.size();
  seats_.push_back(seat);
}

void Seats::remove(uint32_t core, messages::MemberId member) {
  const size_t position = positions_.at({core, member});
  const Seat last = seats_.back();
  seats_[position] = last;
  positions_[{last.core, last.member}] = position;
  seats_.pop_back();
  positions_.erase({core, member});
}

const Seat& Seats::choose(std::string_view content, WorkBudget& work) {
  for (size_t tries = std::min(seats_.size(), kMostSeatsTried); tries > 0; --tries) {
    const Seat& seat = rotate();
    work.spend(WorkBudget::kFrameCost);
    if (seat.local != nullptr ? seat.local->has_room_for(content) : !seat.congested) return seat;
  }
  return rotate();
}

const Seat& Seats::rotate() {
  if (next_ >= seats_.size()) next_ = 0;
  return seats_[next_++];
}

// It walks each route from the back. A subscription that leaves is replaced by the route's last, so one that
// is unserved never moves behind the walk. One that has been served may move ahead of it, and is recognised.
bool FanOut::advance(WorkBudget& work, messages::Counters& counters) {
  for (; route_ < routes_.size(); ++route_) {
    const std::span<Subscription* const> subscriptions = routes_[route_]->broadcast;
    for (unserved_ = std::min(unserved_, subscriptions.size()); unserved_ > 0; --unserved_) {
      if (work.is_spent()) return false;
      work.spend(WorkBudget::kVisitCost);
      Subscription& subscription = *subscriptions[unserved_ - 1];
      if (subscription.last_fan_out_ == number_) continue;
      subscription.last_fan_out_ = number_;
      counters.dropped += subscription.offer(run_);
    }
    unserved_ = SIZE_MAX;
  }
  return true;
}

}  // namespace pssp::network
