#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <span>

#include "broker/messages/storage_stats.h"
#include "broker/persistence/delivery/backlog.h"
#include "broker/persistence/delivery/rotation.h"
#include "broker/persistence/delivery/topic_owners.h"

namespace pssp::delivery {

class Scheduler;

// What a cursor needs of its surroundings in order to send.
struct Sending {
  Instant now;
  Outbox& outbox;
  Gates& gates;
  Scheduler& scheduler;
  messages::StorageStats& stats;
};

// Why a delivery failed.
enum class FailureReason : uint8_t { unknown, refused, timeout, connection_lost, rejected };

struct LastFailure {
  FailureReason reason = FailureReason::unknown;
  std::string detail;  // The member's own text.
};

// A backlog and its members, the subscriptions that work it off: one for broadcast, any number in a group.
// Every Instant here is on the dispatcher's clock, which stands still while the process is paused.
class Cursor {
 public:
  enum class Kind : uint8_t {
    durable,
    temporary,  // It is never saved, and ends with its one subscription.
    live,       // The same for a QoS 0 subscription, which acknowledges nothing.
  };

  Cursor(store::Store& store, store::SavedCursor saved, Kind kind);
  Cursor(const Cursor&) = delete;
  Cursor& operator=(const Cursor&) = delete;

  store::CursorId id() const { return id_; }
  const store::CursorKey& key() const { return key_; }
  bool is_durable() const { return kind_ == Kind::durable; }
  bool is_live() const { return kind_ == Kind::live; }
  bool is_group() const { return key_.is_group(); }
  Backlog& backlog() { return backlog_; }
  Feed& feed() { return feed_; }
  // In no particular order.
  std::span<Subscription* const> members() const { return members_; }
  Subscription* find_member(int64_t principal, std::string_view worker_id) const;
  const config::Group& policy() const { return group_->policy; }
  size_t inflight() const;
  // The losses that no member has confirmed hearing of, whether or not one has been told.
  store::Gap gap() const;
  // How many messages have gone into its gaps since the start.
  uint64_t lost() const { return lost_; }

  store::SavedCursor snapshot() const;
  void rename(std::string name) { key_.name = std::move(name); }
  // For a group. If it has members, update() must follow for each.
  void set_policy(config::Group policy);

  // It is owed nothing that was stored earlier. For a group this is the earliest notBefore of all its grants.
  uint64_t not_before_unix_ms() const { return not_before_unix_ms_; }
  // Also after a change to a member's own.
  void set_not_before(uint64_t unix_ms);

  // A broadcast cursor is idle without its subscription, and a group without a grant. 0 while it is not.
  uint64_t idle_since_unix_ms = 0;
  Pace pace = Pace::behind;  // The scheduler's verdict.

  // ---- Members

  // For a group.
  uint64_t take_member_number() { return ++group_->last_member_number; }
  void join(Subscription& member);
  // After a change to the member's phase, or when its session or core has room again.
  void update(Subscription& member, Instant now);
  // What it had not acknowledged goes back. With `failure`, that is held against it.
  void leave(Subscription& member, std::optional<FailureReason> failure, Instant now);

  // Returns how many owed messages that settled.
  uint64_t acknowledge(Subscription& member, const messages::Ack& ack, Instant now);
  // Returns whether the delivery was still out.
  bool refuse(Subscription& member, const messages::Nack& nack, Instant now);
  // Settles a message of which no copy is out. Returns whether it was owed.
  bool settle_unsent(Offset offset);
  // The member's ack timer has run out. Returns how many deliveries were taken back.
  size_t time_out(Subscription& member, Instant now);

  // ---- Sending

  // When end_delays() next has something to do.
  Instant next_deadline() const;
  void end_delays(Instant now, Budget& budget);

  // Sends what the members have room for, as far as the budget goes. Returns whether anything changed.
  bool dispatch(const Sending& sending, Budget& budget);

  // ---- Dead letters

  // What made a dead message so. Null if that was before a restart, or before max_attempts was lowered.
  const LastFailure* last_failure(Offset offset) const;
  // Of the messages that are no longer dead.
  void forget_failures();
  void revive(const Posting& posting);

  // ---- Losses

  uint64_t placed_unix_ms() const { return feed_.placed_unix_ms(); }
  // The cursor has settled the message at `offset` unsent.
  void note_lapse(Offset offset, const Lapse& lapse, messages::StorageStats& stats);
  void note_damage(Offset offset, messages::StorageStats& stats);
  // The messages that are being withdrawn are no longer owed. `gap` has those that were a loss.
  void lose(const store::Gap& gap);
  // Retention takes the messages in `range` away. The cursor was owed `owed` of them, and `gap` had not
  // expired.
  void forfeit(OffsetRange range, Amount owed, const store::Gap& gap, Budget& budget);
  // Also clears the gap.
  void move_to(Offset offset, uint64_t unix_ms);

 private:
  // What only a group needs.
  struct Group {
    config::Group policy;
    uint64_t last_member_number = 0;
    absl::flat_hash_map<std::pair<int64_t, std::string_view>, Subscription*> by_worker;
    absl::flat_hash_map<uint64_t, Subscription*> by_number;
    // With by_topic and one delivery for each topic: the number of the member that last had the topic.
    absl::flat_hash_map<TopicId, uint64_t> last_member;
    // With by_topic and more than one.
    std::optional<TopicOwners> owners;
    absl::flat_hash_map<Offset, LastFailure> last_failures;  // Of the dead.
    bool may_have_latecomers = false;
    bool is_halted = false;  // No member may have what it is owed first.
  };

  TopicOwners* owners() const { return group_ && group_->owners ? &*group_->owners : nullptr; }
  void take_back(const Subscription::Outstanding& delivery, Backlog::Blame blame, LastFailure failure,
                 Instant now, std::optional<Instant> delayed_until = std::nullopt);
  Backlog::Blame blame_for_silence(size_t deliveries_out, bool is_oldest) const;
  void report_loss(const store::Gap& gap);
  bool pass_early_messages();
  void review_latecomers(Instant now, Budget& budget);
  bool write_off_erased(messages::StorageStats& stats, Budget& budget);
  bool must_resend(const Posting& posting) const;
  bool is_wanted(const store::Record& record);
  void tell_gap(const Sending& sending);
  bool send_or_skip(const Sending& sending, const Backlog::Entry& entry, Subscription* idle_member,
                    Budget& budget);
  void tell_end(const Sending& sending, Budget& budget);
  Subscription* choose_member(const Backlog::Entry& entry, size_t payload_bytes, const Sending& sending);
  Subscription* find_member_for_suspect(const Sending& sending);
  Subscription* isolate(Subscription& idle_member, TopicId topic, Instant now);
  void send(const Sending& sending, Subscription& member, const Backlog::Entry& entry,
            const store::RowPtr& row, const store::Record& record, size_t payload_bytes);

  store::CursorId id_;
  store::CursorKey key_;
  Feed feed_;
  Backlog backlog_;
  store::Gap untold_gap_;
  uint64_t lost_ = 0;
  uint64_t not_before_unix_ms_ = 0;
  Kind kind_;
  bool may_owe_early_messages_ = false;
  // Lifetimes::epoch() when its unsettled messages were last checked for erasure.
  uint32_t checked_in_epoch_ = 0;
  absl::InlinedVector<Subscription*, 1> members_;
  Rotation rotation_;
  std::unique_ptr<Group> group_;
};

}  // namespace pssp::delivery
