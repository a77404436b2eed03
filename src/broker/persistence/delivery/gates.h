#pragma once

#include <vector>

#include "broker/persistence/delivery/subscription.h"

namespace pssp::delivery {

// Keeps deliveries from a session that has no credit or no room in its window, or whose core is backed up. A
// subscription that is refused waits in the queue of that session or core, so it costs nothing until there is
// room again, and then only as many are let through as there is room for.
class Gates {
 public:
  // A core may keep back less than this much credit for as long as it likes.
  static constexpr uint64_t kSurelyReturnedBytes = messages::kDeliveryCreditBytes / 4;

  // `outbox` outlives this.
  explicit Gates(const Outbox& outbox) : outbox_(outbox), cores_(outbox.cores()) {}

  // While memory is tight, a delivery costs so much credit that its session gets no other, and so much that
  // the core is sure to give it back once the delivery has been sent. A session that this shuts out is
  // therefore always sent a Credit later, and nobody has to be woken when the shortage ends.
  void set_memory_tight(bool is_tight) { is_memory_tight_ = is_tight; }
  uint64_t least_delivery_cost() const { return is_memory_tight_ ? kSurelyReturnedBytes : 0; }

  bool has_credit(const Session& session) const {
    return session.unsent_bytes < (is_memory_tight_ ? kSurelyReturnedBytes : messages::kDeliveryCreditBytes);
  }

  // Whether `member` may be sent something now. If not, it is queued for when it may.
  bool admit(Subscription& member) {
    // Subscriptions that share a window take turns, so one that has just been answered keeps its place.
    if (member.session.courier != nullptr && member.held_visit.place.is_linked()) return false;
    if (has_credit(member) && !outbox_.is_backed_up(member.session.recipient.core)) return true;
    hold(member);
    return false;
  }

  // Whether the session or core whose `queue` this is still has no room. The queue is not empty.
  bool is_shut(const VisitQueue& queue) const;

  // Calls visit(VisitQueue&, Pace) for each queue in which somebody waits for a core that has room again.
  template <typename Visitor>
  void for_each_reopened(Visitor visit) {
    for (size_t core = 0; core < cores_.size(); ++core) {
      if (outbox_.is_backed_up(core)) continue;
      if (!cores_[core].keeping_up.visits.empty()) visit(cores_[core].keeping_up, Pace::keeping_up);
      if (!cores_[core].behind.visits.empty()) visit(cores_[core].behind, Pace::behind);
    }
  }
  bool has_reopened() const;

 private:
  struct Core {
    VisitQueue keeping_up;
    VisitQueue behind;
  };

  bool has_credit(const Subscription& member) const;
  void hold(Subscription& member);

  const Outbox& outbox_;
  std::vector<Core> cores_;
  bool is_memory_tight_ = false;
};

}  // namespace pssp::delivery
