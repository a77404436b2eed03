#pragma once

#include <absl/container/btree_map.h>

#include <memory>
#include <optional>
#include <vector>

#include "broker/config/config.h"
#include "broker/persistence/delivery/courier.h"
#include "broker/persistence/delivery/line.h"
#include "broker/persistence/delivery/outbox.h"
#include "broker/persistence/delivery/window_map.h"
#include "broker/persistence/store/cursor_table.h"
#include "common/base/clock.h"
#include "common/io/timer_queue.h"

namespace pssp::delivery {

class Cursor;
class Subscription;

// Whether a cursor could send all that it had when it was last visited.
enum class Pace : uint8_t { keeping_up, behind };

// A request that a cursor be visited, so that it can send.
struct Visit {
  Cursor& cursor;
  Subscription* held_member = nullptr;  // The member that waited for its session or core, if that is why.
  Place<Visit> place{*this};
};

// Visits that have one cause: a filter's new messages, a session's credit or a core's room. The scheduler
// takes one visit from each queue in rotation, so a long queue does not delay a short one.
struct VisitQueue {
  Line<Visit> visits;
  Place<VisitQueue> place{*this};
};

// A logged-in connection, as far as delivery cares. It must be destroyed before the Scheduler.
struct Session {
  Recipient recipient;
  messages::PackedPrincipalPtr principal;
  uint64_t unsent_bytes = 0;  // The cost of its deliveries that the core has not given back as credit.
  std::optional<Instant> paused_since;  // The core is not reading it, so its answers cannot be heard.
  Courier* courier = nullptr;           // Null for PSSP. It outlives the subscriptions.
  VisitQueue awaiting_credit;           // And room in its courier's window.
  absl::btree_map<uint32_t, std::unique_ptr<Subscription>> subscriptions;
};

// Whatever is sent to a subscription ahead of its cursor keeps its state in one of these.
struct Prelude {
  virtual ~Prelude() = default;
};

// One SUBSCRIBE of a session: which deliveries it has not answered, and how long it may take over the oldest.
class Subscription {
 public:
  struct Outstanding {
    store::Offset offset = 0;  // Matches no message once the cursor has been moved.
    store::TopicId topic = 0;
    uint32_t payload_bytes = 0;
  };

  enum class Phase : uint8_t { confirming, receiving, draining };
  // An isolated member gets no delivery until it has answered all that it holds.
  enum class Isolation : uint8_t { none, making_way_for_suspect, holding_suspect };

  Subscription(Session& session, Cursor& cursor, const wire::Subscribe& request);

  Session& session;
  Cursor& cursor;
  std::unique_ptr<Prelude> prelude;
  // Its grant gives it nothing that was stored earlier. In a group it is a *latecomer*, and gets nothing, for
  // as long as the group is owed such messages.
  uint64_t not_before_unix_ms;
  // It wants no message from this offset on, and is told once when it has been sent all before.
  store::Offset end_offset = UINT64_MAX;
  const uint32_t id;
  uint32_t drain_requests = 0;  // UNSUBSCRIBEs that await their answer.
  uint32_t holds = 0;           // Calls of Exchange::hold() that have not been released.
  Phase phase = Phase::confirming;
  Isolation isolation = Isolation::none;
  bool forget_after_drain = false;
  // The member let a whole timeout pass without acknowledging anything, and has acknowledged nothing since.
  bool is_on_probation = false;
  bool is_latecomer = false;
  bool awaits_end = false;

  const std::string& worker_id() const;
  bool is_in_group() const { return in_group_ != nullptr; }
  bool is_receiving() const { return phase == Phase::receiving && holds == 0 && !is_latecomer; }
  bool has_drained() const { return phase == Phase::draining && outstanding_.empty(); }
  bool is_in_good_standing() const { return is_receiving() && !is_on_probation; }

  // ---- Where others keep it

  bool is_ready = false;                  // `room_place` is among those with no limit on their room.
  uint32_t member_index = 0;              // In Cursor::members().
  Place<Subscription> room_place{*this};  // In Rotation, while its window has room.
  Visit held_visit{cursor, this};         // In Gates, while its session can take no delivery.

  // These three are for a group's member only.
  uint64_t member_number() const { return in_group_->member_number; }  // Never reused within its cursor.
  // In Rotation, while it is in good standing.
  Place<Subscription>& duty_place() { return in_group_->duty_place; }
  std::optional<io::Timer<Subscription*>>& ack_timer() { return in_group_->ack_timer; }  // In Scheduler.

  // ---- The window

  bool has_room(size_t payload_bytes) const { return is_receiving() && has_window(payload_bytes); }
  // The same for a prelude, which is not subject to holds.
  bool has_window(size_t payload_bytes) const {
    return outstanding_.empty() ||
           (!is_on_probation && isolation == Isolation::none && outstanding_.size() < max_inflight_ &&
            outstanding_bytes_ + payload_bytes <= max_inflight_bytes_);
  }
  // By delivery ID.
  const WindowMap<Outstanding>& outstanding() const { return outstanding_; }

  // Returns the delivery's ID.
  uint64_t add(Outstanding delivery, Instant now);
  // Takes out the first outstanding delivery whose ID is in [first, end), if there is one.
  std::optional<Outstanding> remove_first(uint64_t first, uint64_t end, Instant now);

  // A delivery that timed out, as only a group's can, is remembered for a while, since a late acknowledgement
  // still counts.
  void remember_late(uint64_t delivery_id, store::Offset offset);
  std::optional<store::Offset> remove_first_late(uint64_t first, uint64_t end);
  // The cursor has been moved, so answers to the deliveries so far must settle nothing.
  void forget_offsets();

  // ---- The ack timer

  // When the oldest delivery times out.
  Instant deadline(const config::Group& policy) const;
  void extend(uint64_t delivery_id, Instant now);
  // Pushes the timer back by the part of a pause during which it ran.
  void resume(Instant paused_since, Instant now);
  // Whether it has acknowledged anything since the oldest delivery became the oldest.
  bool has_acknowledged_lately() const { return has_acknowledged_lately_; }
  void note_acknowledgement() { has_acknowledged_lately_ = true; }

  // ---- Gaps that it was told of. One is confirmed by acknowledging a delivery that followed it.

  void note_gap(const store::Gap& gap);
  void confirm_gaps(uint64_t acknowledged_delivery_id);
  store::Gap unconfirmed_gap() const;
  void forget_gaps() { gaps_.clear(); }

 private:
  // What only a group's member needs.
  struct InGroup {
    InGroup(Subscription& member, std::string worker, uint64_t number)
        : worker_id(std::move(worker)), member_number(number), duty_place(member) {}

    const std::string worker_id;
    const uint64_t member_number;
    Place<Subscription> duty_place;
    std::optional<io::Timer<Subscription*>> ack_timer;
    absl::btree_map<uint64_t, store::Offset> late;
  };

  void restart_timer(Instant now);

  uint64_t last_delivery_id_ = 0;
  WindowMap<Outstanding> outstanding_;
  uint64_t outstanding_bytes_ = 0;
  uint64_t max_inflight_bytes_;
  uint32_t max_inflight_;

  bool has_acknowledged_lately_ = false;
  Instant oldest_since_;   // When the oldest delivery became the oldest.
  Instant timer_started_;  // The same, or the last MSGWAIT for it.

  std::unique_ptr<InGroup> in_group_;                  // Null for broadcast.
  std::vector<std::pair<uint64_t, store::Gap>> gaps_;  // Each with the ID of the delivery before it.
};

}  // namespace pssp::delivery
