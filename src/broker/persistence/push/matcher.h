#pragma once

#include <absl/container/flat_hash_set.h>

#include "broker/persistence/push/lease.h"
#include "broker/routing/filter_tree.h"

namespace pssp::push {

// Finds the leases that a stored message concerns. A match disarms a lease until it is armed again, so a
// burst costs the same however many leases watch its topic, and a topic that none watches costs one bit's
// test.
class Matcher {
 public:
  // The filters of a lease do not change between these two.
  void add(Lease& lease);
  void remove(Lease& lease);

  void arm(Lease& lease);

  bool is_unwatched(store::TopicId topic) const { return topic < unwatched_.size() && unwatched_[topic]; }
  // Appends the armed leases whose filters match. One with several filters can come up again.
  void match(store::TopicId topic, std::string_view name, std::vector<Lease*>& matches);

 private:
  struct Watch {
    size_t leases = 0;
    absl::flat_hash_set<Lease*> armed;
  };

  routing::FilterTree<Watch> watches_;
  std::vector<bool> unwatched_;  // By topic, as far as is known.
};

}  // namespace pssp::push
