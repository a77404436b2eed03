#include "broker/persistence/delivery/rotation.h"

#include <algorithm>

namespace pssp::delivery {

void Rotation::update(Subscription& member) {
  const bool is_idle = member.outstanding().empty();
  if (is_idle) member.isolation = Isolation::none;

  if (!member.is_in_good_standing()) {
    member.duty_place.unlink();
  } else if (is_idle) {
    // At the front, so that a run of suspects stays with the member that answered the last.
    idle_.push_front(member.duty_place);
  } else if (member.isolation == Isolation::making_way_for_suspect) {
    isolated_.push_front(member.duty_place);
  } else {
    (member.isolation == Isolation::none ? busy_ : isolated_).push_back(member.duty_place);
  }

  // A member that is in the rotation keeps its place, or answering would put it behind the others.
  const bool keeps_place = member.is_ready && member.room_place.is_linked();
  if (!member.has_room(0)) {
    member.room_place.unlink();
  } else if (member.is_on_probation) {
    member.is_ready = false;
    on_probation_.push_back(member.room_place);
  } else if (!keeps_place) {
    member.is_ready = true;
    ready_.push_back(member.room_place);
  }
}

Subscription* Rotation::first_with_room(Line<Subscription>& line, Gates& gates) {
  while (!line.empty()) {
    Subscription& member = line.front();
    if (member.has_room(0) && gates.admit(member)) return &member;
    member.room_place.unlink();
  }
  return nullptr;
}

bool Rotation::has_room(Gates& gates) {
  return first_with_room(ready_, gates) != nullptr || first_with_room(short_of_bytes_, gates) != nullptr ||
         first_with_room(on_probation_, gates) != nullptr;
}

Subscription* Rotation::take_next(size_t payload_bytes, Gates& gates) {
  if (payload_bytes < too_large_bytes_) {
    ready_.append(short_of_bytes_);
    too_large_bytes_ = 0;
  }
  while (Subscription* member = first_with_room(ready_, gates)) {
    if (member->has_room(payload_bytes)) {
      ready_.push_back(member->room_place);
      return member;
    }
    member->is_ready = false;
    short_of_bytes_.push_back(member->room_place);
    too_large_bytes_ = std::max(too_large_bytes_, payload_bytes);
  }
  return first_with_room(on_probation_, gates);
}

Subscription* Rotation::find_idle(Gates& gates) {
  while (!idle_.empty()) {
    Subscription& member = idle_.front();
    if (gates.admit(member)) return &member;
    busy_.push_back(member.duty_place);
  }
  // A hung member is always idle, and would fail every suspect. So it gets one only if nobody else is left.
  if (busy_.empty() && isolated_.empty()) return first_with_room(on_probation_, gates);
  if (isolated_.empty()) {
    Subscription& member = busy_.front();
    // One that holds nothing is only waiting for its session or core, which may take long.
    if (!member.outstanding().empty()) member.isolation = Isolation::making_way_for_suspect;
    (member.isolation == Isolation::none ? busy_ : isolated_).push_back(member.duty_place);
  }
  return nullptr;
}

}  // namespace pssp::delivery
