#pragma once

#include "broker/messages/core_messages.h"
#include "broker/persistence/store/row.h"

namespace pssp::delivery {

class Subscription;

// Stands between a session's cursors and its core, for a protocol that has delivery rules of its own: MQTT,
// with its packet IDs and its one window over all subscriptions. A PSSP session has none.
//
// It is called while a cursor is at work, so it must not call the Exchange.
class Courier {
 public:
  virtual ~Courier() = default;

  // Whether the session's window has room for one more QoS 1 delivery. Room that comes from anything but an
  // answer or the end of a subscription must be announced with Exchange::resume().
  virtual bool has_room() const = 0;
  // A message that a broadcast subscription does not want is settled unsent.
  virtual bool wants(const Subscription& subscription, const store::Record& record) = 0;
  // Whether an expired message has to go out all the same, because the client has seen it before.
  virtual bool must_resend(const Subscription& subscription, store::Offset offset) const = 0;
  // Sends the delivery, now or later, in place of Outbox::deliver(), and returns what that returns.
  virtual uint64_t carry(Subscription& subscription, messages::Delivery delivery, const store::RowPtr& row,
                         const store::Record& record, uint64_t least_cost) = 0;
  // The subscription is about to end, and its outstanding deliveries to return to its cursor.
  virtual void on_end(Subscription& subscription) = 0;
};

}  // namespace pssp::delivery
