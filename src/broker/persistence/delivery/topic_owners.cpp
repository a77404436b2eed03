#include "broker/persistence/delivery/topic_owners.h"

#include <vector>

namespace pssp::delivery {
namespace {

// More than the one topic that each call may add, so that idle topics cannot pile up.
constexpr int kIdleTopicsPerSweep = 16;

}  // namespace

void TopicOwners::update(Subscription& member, Instant now) {
  Owner& owner = owner_of(member);
  if (member.is_in_good_standing() && !owner.is_candidate) {
    welcome(owner, now);
  } else if (!member.is_in_good_standing() && owner.is_candidate) {
    owner.is_candidate = false;
    candidates_.erase(owner.load());
    while (!owner.held.empty()) release(owner.held.front(), now);
  }
  if (!owner.held.empty() && !owner.releasing_place.is_linked()) releasing_.push_back(owner.releasing_place);
}

void TopicOwners::welcome(Owner& newcomer, Instant now) {
  forget_idle_topics(now);
  newcomer.is_candidate = true;
  candidates_.emplace(newcomer.load(), &newcomer);
  newcomer.topics_due = topics_.size() / candidates_.size();
  // Topics change owner in choose(), which a held lane does not reach until its owner answers something.
  Owner& busiest = *candidates_.rbegin()->second;
  for (size_t i = 0; i < newcomer.topics_due && !busiest.held.empty(); ++i)
    release(busiest.held.front(), now);
}

void TopicOwners::remove(Subscription& member, Instant now) {
  Owner& owner = owner_of(member);
  std::vector<Topic*> handovers;
  for (const Place<Topic>& place : moving_) {
    if (place.owner.owner == &owner || place.owner.previous_owner == &owner)
      handovers.push_back(&place.owner);
  }
  for (Topic* topic : handovers) call_off_handover(*topic, now);
  while (!owner.topics.empty()) disown(owner.topics.front().id);
  candidates_.erase(owner.load());
  owners_.erase(&member);
}

void TopicOwners::note_answer(TopicId id, Instant now) {
  const auto found = topics_.find(id);
  if (found == topics_.end()) return;
  Topic& topic = found->second;
  touch(topic, now);
  const bool is_leaving_owner = topic.previous_owner != nullptr || !topic.owner->is_candidate;
  if (is_leaving_owner && backlog_.in_flight(id) == 0) {
    release(topic, now);
  } else if (topic.previous_owner != nullptr) {
    moving_.push_back(topic.held_place);
  }
}

void TopicOwners::disown(TopicId id) {
  const auto found = topics_.find(id);
  if (found == topics_.end()) return;
  backlog_.release_lane(id);
  transfer(found->second, nullptr);
  topics_.erase(found);
}

Subscription* TopicOwners::choose(const Backlog::Entry& entry, size_t payload_bytes, Gates& gates,
                                  Instant now) {
  const TopicId id = entry.posting.topic;
  const bool is_out = backlog_.in_flight(id) > 0;
  auto found = topics_.find(id);
  const bool is_free =
      found == topics_.end() ||
      (!is_out && (!found->second.owner->is_candidate || now - found->second.last_used >= ack_timeout_));
  if (is_free) {
    disown(id);
    forget_idle_topics(now);
    Owner* owner = find_new_owner(payload_bytes, gates);
    if (owner == nullptr) return nullptr;
    assign(id, owner->member, now);
    return &owner->member;
  }

  Topic& topic = found->second;
  touch(topic, now);
  if (!is_out) topic.previous_owner = nullptr;
  // A topic with a backlog may never be without a delivery out, unless its lane is held until it is.
  const bool can_move = !is_out || (topic.may_be_drained && backlog_.find(entry.posting.offset) != nullptr);
  if (Owner* heir = can_move ? find_heir(topic) : nullptr) {
    if (is_out) topic.previous_owner = topic.owner;
    transfer(topic, heir);
  }
  Owner& owner = *topic.owner;
  if (topic.previous_owner != nullptr) {
    moving_.push_back(topic.held_place);
  } else if (owner.member.has_room(payload_bytes) && gates.admit(owner.member)) {
    return &owner.member;
  } else {
    owner.held.push_back(topic.held_place);
    owner.releasing_place.unlink();
  }
  backlog_.hold_next();
  return nullptr;
}

TopicOwners::Owner* TopicOwners::find_new_owner(size_t payload_bytes, Gates& gates) {
  if (!candidates_.empty()) {
    Owner* lightest = candidates_.begin()->second;
    if (lightest->member.has_room(payload_bytes) && gates.admit(lightest->member)) return lightest;
  }
  Subscription* member = rotation_.take_next(payload_bytes, gates);
  return member == nullptr ? nullptr : &owner_of(*member);
}

// Only a member that has yet to get its share takes a topic from another, and only if that evens them out.
TopicOwners::Owner* TopicOwners::find_heir(const Topic& topic) const {
  if (candidates_.empty() || topic.previous_owner != nullptr) return nullptr;
  Owner* lightest = candidates_.begin()->second;
  return lightest->topics_due > 0 && lightest->topic_count + 2 <= topic.owner->topic_count ? lightest
                                                                                           : nullptr;
}

void TopicOwners::assign(TopicId id, Subscription& member, Instant now) {
  disown(id);
  Topic& topic = topics_.try_emplace(id, id).first->second;
  transfer(topic, &owner_of(member));
  touch(topic, now);
}

void TopicOwners::transfer(Topic& topic, Owner* to) {
  if (topic.owner != nullptr) count_topics(*topic.owner, topic.owner->topic_count - 1);
  topic.owner = to;
  if (to == nullptr) return;
  count_topics(*to, to->topic_count + 1);
  if (to->topics_due > 0) --to->topics_due;
  to->topics.push_back(topic.owner_place);
}

void TopicOwners::count_topics(Owner& owner, size_t count) {
  candidates_.erase(owner.load());
  owner.topic_count = count;
  if (owner.is_candidate) candidates_.emplace(owner.load(), &owner);
}

void TopicOwners::touch(Topic& topic, Instant now) {
  topic.last_used = now;
  by_age_.push_back(topic.age_place);
}

void TopicOwners::release(Topic& topic, Instant now) {
  topic.previous_owner = nullptr;
  topic.held_place.unlink();
  touch(topic, now);
  backlog_.release_lane(topic.id);
}

bool TopicOwners::release_one(Gates& gates, Instant now) {
  while (!releasing_.empty()) {
    Owner& owner = releasing_.front();
    if (!owner.held.empty() && owner.member.has_room(0) && gates.admit(owner.member)) {
      release(owner.held.front(), now);
      return true;
    }
    owner.releasing_place.unlink();
  }
  return false;
}

void TopicOwners::call_off_stalled_handovers(Instant now) {
  while (next_deadline() <= now) {
    moving_.front().may_be_drained = false;
    call_off_handover(moving_.front(), now);
  }
}

void TopicOwners::call_off_handover(Topic& topic, Instant now) {
  ++topic.owner->topics_due;
  transfer(topic, topic.previous_owner);
  release(topic, now);
}

void TopicOwners::forget_idle_topics(Instant now) {
  for (int i = 0; i < kIdleTopicsPerSweep && !by_age_.empty(); ++i) {
    Topic& topic = by_age_.front();
    if (now - topic.last_used < ack_timeout_) return;
    if (topic.held_place.is_linked() || backlog_.in_flight(topic.id) > 0) {
      touch(topic, now);
    } else {
      disown(topic.id);
    }
  }
}

}  // namespace pssp::delivery
