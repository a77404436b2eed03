#include "broker/persistence/delivery/tally.h"

#include <algorithm>
#include <utility>

namespace pssp::delivery {

void Tally::count(const Item& item, int64_t sign) {
  const auto one = static_cast<uint64_t>(sign);  // Unsigned sums wrap, so this also subtracts.
  const uint64_t losses = item.is_loss ? one : 0;
  if (item.lapses_unix_ms <= lapsed_through_) {
    has_seen_lapse_ = true;
    losses_ += losses;
    return;
  }
  amount_.messages += one;
  amount_.bytes += one * item.bytes;
  if (item.lapses_unix_ms > horizon_) {
    outdated_at_ = std::min(outdated_at_, item.lapses_unix_ms);
    return;
  }
  has_seen_lapse_ = true;
  Due& due = due_[round_up(item.lapses_unix_ms)];
  due.amount.messages += one;
  due.amount.bytes += one * item.bytes;
  due.losses += losses;
  if (due.amount.messages == 0) due_.erase(round_up(item.lapses_unix_ms));
  while (due_.size() > kMaxTimes) coarsen();
}

void Tally::remove_lasting(Amount amount) {
  amount_.messages -= amount.messages;
  amount_.bytes -= amount.bytes;
}

void Tally::coarsen() {
  step_ms_ *= 2;
  for (const auto& [unix_ms, finer] : std::exchange(due_, {})) {
    Due& due = due_[round_up(unix_ms)];
    due.amount.messages += finer.amount.messages;
    due.amount.bytes += finer.amount.bytes;
    due.losses += finer.losses;
  }
}

// It stops short of the first message whose time it has not kept, so that remove() still finds each.
void Tally::advance(uint64_t unix_ms) {
  lapsed_through_ = std::max(lapsed_through_, std::min(unix_ms, outdated_at_ - 1) / step_ms_ * step_ms_);
  for (auto due = due_.begin(); due != due_.end() && due->first <= lapsed_through_; due = due_.erase(due)) {
    remove_lasting(due->second.amount);
    losses_ += due->second.losses;
  }
}

}  // namespace pssp::delivery
