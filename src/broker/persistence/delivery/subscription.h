#pragma once

#include <absl/container/btree_map.h>

#include <memory>
#include <optional>
#include <vector>

#include "broker/config/config.h"
#include "broker/persistence/delivery/outbox.h"
#include "broker/persistence/store/cursor_table.h"
#include "common/base/clock.h"

namespace pssp::delivery {

class Cursor;
class Subscription;

// A session, as far as delivery cares.
struct Subscriber {
  Recipient recipient;
  messages::PrincipalPtr principal;
  uint64_t unsent_bytes = 0;
  std::optional<Instant> paused_since;  // The core is not reading it, so its answers cannot be heard.
  absl::btree_map<uint32_t, std::unique_ptr<Subscription>> subscriptions;

  bool has_credit() const { return unsent_bytes < messages::kDeliveryCreditBytes; }
};

// One subscription's window: which deliveries it has not answered, and how long it may take over the oldest.
class Subscription {
 public:
  struct Outstanding {
    store::Offset offset = 0;  // 0 once the cursor has been moved.
    uint32_t payload_bytes = 0;
  };

  enum class Phase { confirming, receiving, draining };
  enum class Origin { created, adopted, resumed };  // Of its cursor.

  Subscription(Subscriber& subscriber, Cursor& cursor, const wire::Subscribe& request);

  Subscriber& subscriber;
  Cursor& cursor;
  const uint32_t id;
  const std::string worker_id;
  Phase phase = Phase::confirming;
  Origin origin = Origin::created;
  uint32_t drain_requests = 0;  // UNSUBSCRIBEs that await their answer.
  bool forget_after_drain = false;
  // It let a whole timeout pass without acknowledging anything.
  bool is_on_probation = false;

  bool has_drained() const { return phase == Phase::draining && outstanding_.empty(); }

  // ---- The window

  bool has_room(size_t payload_bytes) const {
    if (phase != Phase::receiving || !subscriber.has_credit()) return false;
    return outstanding_.empty() || (!is_on_probation && outstanding_.size() < max_inflight_ &&
                                    outstanding_bytes_ + payload_bytes <= max_inflight_bytes_);
  }
  const absl::btree_map<uint64_t, Outstanding>& outstanding() const { return outstanding_; }

  // Returns the delivery's ID.
  uint64_t add(Outstanding delivery, Instant now);
  // Takes out the first outstanding delivery in [first, end), if there is one, and returns its offset.
  std::optional<store::Offset> remove_first(uint64_t first, uint64_t end, Instant now);

  // The same among the deliveries that timed out, for which an acknowledgement still counts.
  void remember_late(uint64_t delivery_id, store::Offset offset);
  std::optional<store::Offset> remove_first_late(uint64_t first, uint64_t end);
  void forget_offsets();

  // ---- The ack timer

  Instant deadline(const config::Group& policy) const;
  void extend(uint64_t delivery_id, Instant now);
  // Pushes the timer back by the part of a pause during which it ran.
  void resume(Instant paused_since, Instant now);
  // Since the oldest delivery became the oldest.
  bool has_acknowledged_lately() const { return has_acknowledged_lately_; }
  void note_acknowledgement() { has_acknowledged_lately_ = true; }

  // ---- Gaps that it was told of. One is confirmed by acknowledging a delivery that followed it.

  void note_gap(const store::Gap& gap);
  void confirm_gaps(uint64_t acknowledged_delivery_id);
  store::Gap unconfirmed_gap() const;
  void forget_gaps() { gaps_.clear(); }

 private:
  void restart_timer(Instant now);

  uint32_t max_inflight_;
  uint64_t max_inflight_bytes_;
  uint64_t last_delivery_id_ = 0;
  absl::btree_map<uint64_t, Outstanding> outstanding_;
  uint64_t outstanding_bytes_ = 0;
  absl::btree_map<uint64_t, store::Offset> late_;

  Instant oldest_since_;
  Instant timer_started_;
  bool has_acknowledged_lately_ = false;

  std::vector<std::pair<uint64_t, store::Gap>> gaps_;  // Each with the ID of the delivery before it.
};

}  // namespace pssp::delivery
