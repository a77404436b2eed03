#pragma once

#include <cstdint>

#include "broker/persistence/delivery/gates.h"
#include "common/base/lazy.h"

namespace pssp::delivery {

// The order in which a cursor's members get deliveries. A member that is found without room leaves the
// rotation until update() brings it back, so choosing one costs the same however many are full.
class Rotation {
 public:
  // After anything that may have changed the member's room or standing.
  void update(Subscription& member);

  // Whether any member may have room for a delivery.
  bool has_room(Gates& gates);
  // The next member with room for this payload, or null. One on probation is chosen only if no other has
  // room.
  Subscription* take_next(size_t payload_bytes, Gates& gates);

  // A member that holds nothing, and so can try a suspect alone. If there is none, it returns null, and makes
  // sure that some member gets nothing more until it holds nothing.
  Subscription* find_idle(Gates& gates);
  // For when no suspect waits any more. Returns the member that was making way for one, or null.
  Subscription* stop_making_way() {
    const Line<Subscription>& isolated = group_->isolated;
    if (isolated.empty() || isolated.front().isolation != Isolation::making_way_for_suspect) return nullptr;
    isolated.front().isolation = Isolation::none;
    return &isolated.front();
  }

 private:
  using Isolation = Subscription::Isolation;

  // What only a group needs, since no other cursor has ack timers or suspects.
  struct GroupLines {
    Line<Subscription> on_probation;  // Those that have room.
    // Each member in good standing is in one of these three.
    Line<Subscription> idle;
    Line<Subscription> busy;
    Line<Subscription> isolated;  // At most one is making way, and that one is first.
  };

  void update_duty(Subscription& member);
  static Subscription* first_with_room(const Line<Subscription>& line, Gates& gates);

  // Each member with room is in one of these two, unless it is on probation.
  Line<Subscription> ready_;
  Line<Subscription> short_of_bytes_;  // Room for a delivery, but not for a payload of `too_large_bytes_`.
  size_t too_large_bytes_ = 0;
  Lazy<GroupLines> group_;
};

}  // namespace pssp::delivery
