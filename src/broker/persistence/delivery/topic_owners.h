#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/node_hash_map.h>

#include "broker/persistence/delivery/backlog.h"
#include "broker/persistence/delivery/rotation.h"

namespace pssp::delivery {

// Which member each topic belongs to, in a group whose max_inflight_per_topic is above 1.
//
// A topic goes to the member with the fewest, and stays until that member leaves or times out, or the topic
// has been idle for the ack timeout. While its owner is full, the topic's lane is held, and other topics
// pass. A member that joins is given its share of the topics, each at a moment when none of its deliveries is
// out.
class TopicOwners {
 public:
  // Both outlive this.
  TopicOwners(Backlog& backlog, Rotation& rotation) : backlog_(backlog), rotation_(rotation) {}

  void set_ack_timeout(Duration timeout) { ack_timeout_ = timeout; }

  // After anything that may have changed the member's room or standing.
  void update(Subscription& member, Instant now);
  // After all its deliveries have been taken back.
  void remove(Subscription& member, Instant now);
  // A delivery of `topic` is no longer out, and the backlog knows.
  void note_answer(TopicId id, Instant now);
  // None of the topic's deliveries is out, and the next may go to any member.
  void disown(TopicId id);

  // Who gets the message that the backlog's peek() returned. Null if it has to wait: then either its lane has
  // been held, or no member has room for it.
  Subscription* choose(const Backlog::Entry& entry, size_t payload_bytes, Gates& gates, Instant now);
  // A suspect goes to whichever member is idle, and its topic with it.
  void assign(TopicId id, Subscription& member, Instant now);

  // Releases one lane that was held for a member that has room again. False if there is none.
  bool release_one(Gates& gates, Instant now);

  // When a handover that makes no progress is called off.
  Instant next_deadline() const { return moving_.empty() ? kNever : moving_.front().last_used + patience(); }
  void call_off_stalled_handovers(Instant now);

 private:
  struct Owner;

  struct Topic {
    explicit Topic(TopicId id) : id(id) {}

    TopicId id;
    Owner* owner = nullptr;
    Owner* previous_owner = nullptr;  // Set during a handover, while that member still holds deliveries.
    bool may_be_drained = true;       // False once a handover had to be called off.
    Instant last_used;
    Place<Topic> owner_place{*this};  // In Owner::topics.
    Place<Topic> age_place{*this};    // In by_age_.
    Place<Topic> held_place{*this};   // In Owner::held or moving_, while its lane is held.
  };

  struct Owner {
    explicit Owner(Subscription& member) : member(member) {}

    // Orders owners by their number of topics.
    std::pair<size_t, uint64_t> load() const { return {topic_count, member.member_number()}; }

    Subscription& member;
    bool is_candidate = false;  // It is in good standing, and so in candidates_.
    size_t topic_count = 0;
    size_t topics_due = 0;  // How many more it may take from others, to have its share.
    Line<Topic> topics;
    Line<Topic> held;
    Place<Owner> releasing_place{*this};
  };

  // A worker may be waiting for more of a topic before it answers, which a handover would never send it.
  Duration patience() const { return ack_timeout_ / 4; }

  Owner& owner_of(Subscription& member) { return owners_.try_emplace(&member, member).first->second; }
  void welcome(Owner& newcomer, Instant now);
  Owner* find_new_owner(size_t payload_bytes, Gates& gates);
  Owner* find_heir(const Topic& topic) const;
  void transfer(Topic& topic, Owner* to);
  void count_topics(Owner& owner, size_t count);
  void touch(Topic& topic, Instant now);
  void release(Topic& topic, Instant now);
  void call_off_handover(Topic& topic, Instant now);
  void forget_idle_topics(Instant now);

  Backlog& backlog_;
  Rotation& rotation_;
  Duration ack_timeout_{};
  absl::node_hash_map<Subscription*, Owner> owners_;
  absl::node_hash_map<TopicId, Topic> topics_;
  absl::btree_map<std::pair<size_t, uint64_t>, Owner*> candidates_;  // By Owner::load().
  Line<Topic> by_age_;                                               // The least recently used first.
  Line<Topic> moving_;                                               // Handovers, in the same order.
  Line<Owner> releasing_;  // Owners that have room, and lanes held for them.
};

}  // namespace pssp::delivery
