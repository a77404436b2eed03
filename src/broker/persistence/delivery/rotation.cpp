#include "broker/persistence/delivery/rotation.h"

#include <algorithm>

namespace pssp::delivery {

void Rotation::update_duty(Subscription& member) {
  GroupLines& lines = group_.edit();
  const bool is_idle = member.outstanding().empty();
  if (is_idle) member.isolation = Isolation::none;

  if (!member.is_in_good_standing()) {
    member.duty_place().unlink();
  } else if (is_idle) {
    // At the front, so that a run of suspects stays with the member that answered the last.
    lines.idle.push_front(member.duty_place());
  } else if (member.isolation == Isolation::making_way_for_suspect) {
    lines.isolated.push_front(member.duty_place());
  } else {
    (member.isolation == Isolation::none ? lines.busy : lines.isolated).push_back(member.duty_place());
  }
}

void Rotation::update(Subscription& member) {
  if (member.is_in_group()) update_duty(member);

  // A member that is in the rotation keeps its place, or answering would put it behind the others.
  const bool keeps_place = member.is_ready && member.room_place.is_linked();
  if (!member.has_room(0)) {
    member.room_place.unlink();
  } else if (member.is_on_probation) {
    member.is_ready = false;
    group_.edit().on_probation.push_back(member.room_place);
  } else if (!keeps_place) {
    member.is_ready = true;
    ready_.push_back(member.room_place);
  }
}

Subscription* Rotation::first_with_room(const Line<Subscription>& line, Gates& gates) {
  while (!line.empty()) {
    Subscription& member = line.front();
    if (member.has_room(0) && gates.admit(member)) return &member;
    member.room_place.unlink();
  }
  return nullptr;
}

bool Rotation::has_room(Gates& gates) {
  return first_with_room(ready_, gates) != nullptr || first_with_room(short_of_bytes_, gates) != nullptr ||
         first_with_room(group_->on_probation, gates) != nullptr;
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
  return first_with_room(group_->on_probation, gates);
}

Subscription* Rotation::find_idle(Gates& gates) {
  GroupLines& lines = group_.edit();
  while (!lines.idle.empty()) {
    Subscription& member = lines.idle.front();
    if (gates.admit(member)) return &member;
    lines.busy.push_back(member.duty_place());
  }
  // A hung member is always idle, and would fail every suspect. So it gets one only if nobody else is left.
  if (lines.busy.empty() && lines.isolated.empty()) return first_with_room(group_->on_probation, gates);
  if (lines.isolated.empty()) {
    Subscription& member = lines.busy.front();
    // One that holds nothing is only waiting for its session or core, which may take long.
    if (!member.outstanding().empty()) member.isolation = Isolation::making_way_for_suspect;
    (member.isolation == Isolation::none ? lines.busy : lines.isolated).push_back(member.duty_place());
  }
  return nullptr;
}

}  // namespace pssp::delivery
