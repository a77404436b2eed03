#pragma once

#include <absl/container/node_hash_map.h>

#include <deque>
#include <list>

#include "broker/persistence/delivery/line.h"
#include "broker/persistence/push/lease.h"
#include "broker/routing/filter_tree.h"

namespace pssp::push {

// Finds the leases that a stored message concerns. A match moves all the armed leases of a filter to a queue
// in one step, and they stay disarmed until arm(). So a message costs the same however many leases watch its
// topic, and a topic that none watches costs one bit's test.
class Matcher {
 public:
  // The filters of a lease do not change between these two.
  void add(Lease& lease);
  void remove(Lease& lease);

  // Also takes the lease out of the queue.
  void arm(Lease& lease);

  bool is_unwatched(store::TopicId topic) const { return topic < unwatched_.size() && unwatched_[topic]; }
  // For when topic IDs have been given to other names.
  void forget_unwatched() { unwatched_.clear(); }
  // Queues the armed leases whose filters match, to be taken at `due`, which never falls from call to call.
  void match(store::TopicId topic, std::string_view name, Instant due);

  Instant next_due() const { return matches_.empty() ? kNever : matches_.front().due; }
  // Null if no lease is due. One with several filters can come up once for each.
  Lease* take_due(Instant now);

 private:
  struct Watch {
    size_t leases = 0;
    delivery::Line<Lease> armed;
  };

  struct Match {
    Instant due;
    delivery::Line<Lease> leases;
  };

  void drop_empty_matches();

  routing::FilterTree<Watch> watches_;
  // For each of a lease's filters, its place in that filter's Watch or in a Match.
  absl::node_hash_map<const Lease*, std::list<delivery::Place<Lease>>> places_;
  std::deque<Match> matches_;
  std::vector<bool> unwatched_;  // By topic, as far as is known.
};

}  // namespace pssp::push
