#pragma once

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>

#include "broker/network/interest.h"
#include "common/base/clock.h"

namespace pssp::network {

class Subscription;

// The subscriptions of one core that are not routed yet, because their grant's notBefore is still to come.
// Keeping them apart means that no other subscription has a time to store or to check.
class Postponed {
 public:
  struct Item {
    Subscription* subscription;
    Interest interest;
    uint64_t start_unix_ms;
    bool is_congested = false;
  };

  bool empty() const { return items_.empty(); }

  void add(Item item) {
    by_start_.emplace(item.start_unix_ms, item.subscription);
    const Subscription* key = item.subscription;
    items_.emplace(key, std::move(item));
  }

  // `subscription` must be here.
  const Interest& interest_of(const Subscription& subscription) const {
    return items_.at(&subscription).interest;
  }

  void set_congested(const Subscription& subscription, bool congested) {
    if (const auto found = items_.find(&subscription); found != items_.end())
      found->second.is_congested = congested;
  }

  std::optional<Item> take(const Subscription& subscription) {
    auto node = items_.extract(&subscription);
    if (node.empty()) return std::nullopt;
    by_start_.erase({node.mapped().start_unix_ms, &subscription});
    return std::move(node.mapped());
  }

  std::optional<Item> take_due(Now now) {
    return next_deadline(now) <= now.steady ? take(*by_start_.begin()->second) : std::nullopt;
  }

  Instant next_deadline(Now now) const {
    if (empty()) return kNever;
    const uint64_t start_unix_us = by_start_.begin()->first * 1000;
    return now.steady + std::chrono::microseconds(start_unix_us - std::min(start_unix_us, now.unix_us));
  }

 private:
  absl::flat_hash_map<const Subscription*, Item> items_;
  absl::btree_set<std::pair<uint64_t, const Subscription*>> by_start_;
};

}  // namespace pssp::network
