#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "broker/messages/storage_stats.h"
#include "broker/persistence/delivery/backlog.h"
#include "broker/persistence/delivery/subscription.h"

namespace pssp::delivery {

// What a cursor needs of its surroundings for one call.
struct Turn {
  Now now;
  Outbox& outbox;
  messages::StorageStats& stats;
};

// A backlog and the subscriptions that work it off: one for broadcast, any number in a group.
class Cursor {
 public:
  // A live cursor serves one QoS 0 subscription with stored messages. It is never saved or acknowledged.
  enum class Kind { durable, live };

  Cursor(store::Store& store, store::SavedCursor saved, Kind kind);
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  store::CursorId id() const { return id_; }
  const store::CursorKey& key() const { return key_; }
  bool is_live() const { return kind_ == Kind::live; }
  bool is_group() const { return key_.is_group(); }
  Backlog& backlog() { return backlog_; }
  Feed& feed() { return feed_; }
  const std::vector<Subscription*>& members() const { return members_; }
  const config::Group& policy() const { return *policy_; }
  size_t inflight() const;
  // Told or not, until it is confirmed.
  store::Gap gap() const;

  store::SavedCursor snapshot() const;
  void rename(std::string name) { key_.name = std::move(name); }
  void set_policy(config::Group policy);

  // A broadcast cursor is idle without its subscription, and a group without a grant. 0 while it is not.
  uint64_t idle_since_unix_ms = 0;
  // It was made, adopted or moved, and no SUBACK may go out before that is saved.
  bool is_awaiting_disk = false;

  void join(Subscription& member) { members_.push_back(&member); }
  // What it had not acknowledged goes back, and with `lost` the oldest of that is charged an attempt.
  void leave(Subscription& member, bool lost, Instant now);

  // Returns how many owed messages that settled.
  uint64_t acknowledge(Subscription& member, const messages::Ack& ack, Instant now);
  void refuse(Subscription& member, const messages::Nack& nack, Instant now);

  Instant next_deadline() const;
  // Ends the delays and ack timers that are due.
  void expire(Instant now);

  // Sends what the members have room for, as far as the budget goes. Returns whether anything changed.
  bool dispatch(const Turn& turn, Budget& budget);

  void report_loss(const store::Gap& gap) { untold_gap_.add(gap); }
  // Also clears the gap.
  void move_to(Offset offset);

 private:
  void time_out(Subscription& member, Instant now);
  void tell_gap(const Turn& turn);
  bool has_room(size_t payload_bytes) const;
  Subscription* choose_member(TopicId topic, size_t payload_bytes);
  Subscription* next_in_turn(size_t payload_bytes, bool on_probation);
  void send(const Turn& turn, Subscription& member, const Backlog::Entry& entry, const store::RowPtr& row,
            const store::Record& record, size_t payload_bytes);

  store::CursorId id_;
  store::CursorKey key_;
  Kind kind_;
  Feed feed_;
  Backlog backlog_;
  store::Gap untold_gap_;
  std::unique_ptr<config::Group> policy_;  // Groups only.
  std::vector<Subscription*> members_;
  size_t turn_ = 0;
  absl::flat_hash_map<TopicId, Subscription*> last_member_;  // With by_topic.
};

}  // namespace pssp::delivery
