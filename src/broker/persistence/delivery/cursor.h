#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "broker/messages/storage_stats.h"
#include "broker/persistence/delivery/backlog.h"
#include "broker/persistence/delivery/rotation.h"
#include "broker/persistence/delivery/topic_owners.h"

namespace pssp::delivery {

class Scheduler;

// What a cursor needs of its surroundings in order to send.
struct Sending {
  Instant now;
  uint64_t unix_ms;
  Outbox& outbox;
  Gates& gates;
  Scheduler& scheduler;
  messages::StorageStats& stats;
};

// A backlog and its members, the subscriptions that work it off: one for broadcast, any number in a group.
// Every Instant here is on the dispatcher's clock, which stands still while the process is paused.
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
  // In no particular order.
  const std::vector<Subscription*>& members() const { return members_; }
  Subscription* find_member(int64_t principal, std::string_view worker_id) const;
  const config::Group& policy() const { return group_->policy; }
  size_t inflight() const;
  // The losses that no member has confirmed hearing of, whether or not one has been told.
  store::Gap gap() const;

  store::SavedCursor snapshot() const;
  void rename(std::string name) { key_.name = std::move(name); }
  // For a group. If it has members, update() must follow for each.
  void set_policy(config::Group policy);

  // A broadcast cursor is idle without its subscription, and a group without a grant. 0 while it is not.
  uint64_t idle_since_unix_ms = 0;
  Pace pace = Pace::behind;  // The scheduler's verdict.

  // ---- Members

  void join(Subscription& member);
  // After a change to the member's phase, or when its session or core has room again.
  void update(Subscription& member, Instant now);
  // What it had not acknowledged goes back. With `lost`, that counts as a failure.
  void leave(Subscription& member, bool lost, Instant now);

  // Returns how many owed messages that settled.
  uint64_t acknowledge(Subscription& member, const messages::Ack& ack, Instant now);
  void refuse(Subscription& member, const messages::Nack& nack, Instant now);
  // The member's ack timer has run out. Returns how many deliveries were taken back.
  size_t time_out(Subscription& member, Instant now);

  // ---- Sending

  // When end_delays() next has something to do.
  Instant next_deadline() const;
  void end_delays(Instant now, Budget& budget);

  // Sends what the members have room for, as far as the budget goes. Returns whether anything changed.
  bool dispatch(const Sending& sending, Budget& budget);

  void report_loss(const store::Gap& gap) { untold_gap_.add(gap); }
  // Retention takes the messages in `range` away. The cursor was owed `owed` of them, and `gap` had not
  // expired.
  void forfeit(OffsetRange range, Amount owed, const store::Gap& gap, Budget& budget);
  // Also clears the gap.
  void move_to(Offset offset);

 private:
  // What only a group needs.
  struct Group {
    config::Group policy;
    absl::flat_hash_map<std::pair<int64_t, std::string_view>, Subscription*> by_worker;
    absl::flat_hash_map<uint64_t, Subscription*> by_number;
    // With by_topic and one delivery for each topic: the number of the member that last had the topic.
    absl::flat_hash_map<TopicId, uint64_t> last_member;
    // With by_topic and more than one.
    std::optional<TopicOwners> owners;
  };

  TopicOwners* owners() const { return group_ && group_->owners ? &*group_->owners : nullptr; }
  void take_back(const Subscription::Outstanding& delivery, Backlog::Blame blame, Instant now,
                 std::optional<Instant> delayed_until = std::nullopt);
  Backlog::Blame blame_for_silence(size_t deliveries_out, bool is_oldest) const;
  void tell_gap(const Sending& sending);
  Subscription* choose_member(const Backlog::Entry& entry, size_t payload_bytes, const Sending& sending);
  Subscription* find_member_for_suspect(const Sending& sending);
  Subscription* isolate(Subscription& idle_member, TopicId topic, Instant now);
  void send(const Sending& sending, Subscription& member, const Backlog::Entry& entry,
            const store::RowPtr& row, const store::Record& record, size_t payload_bytes);

  store::CursorId id_;
  store::CursorKey key_;
  Kind kind_;
  Feed feed_;
  Backlog backlog_;
  store::Gap untold_gap_;
  std::vector<Subscription*> members_;
  uint64_t last_member_number_ = 0;
  Rotation rotation_;
  std::unique_ptr<Group> group_;
};

}  // namespace pssp::delivery
