#pragma once

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/retained/value.h"

namespace pssp::retained {

// Why a Value is sent to a subscription.
enum class Occasion {
  subscribing,  // It is one of the retained values that the subscription starts with.
  relaying,     // It has just been published at QoS 0.
};

// A courier that also carries the messages which come from no cursor. Every session's courier is one.
class Courier : public delivery::Courier {
 public:
  // Returns what that costs in credit, which is nothing if the subscription does not want it.
  virtual uint64_t carry_value(delivery::Subscription& subscription, messages::Delivery delivery,
                               const ValuePtr& value, uint64_t least_cost) = 0;
  // The subscription has been sent all the values that it starts with.
  virtual void on_values_sent(delivery::Subscription& subscription) = 0;
};

// Null for PSSP.
inline Courier* courier_of(const delivery::Subscription& subscription) {
  return static_cast<Courier*>(subscription.session.courier);
}

// Sends values in the way of each session's protocol.
class Sender {
 public:
  Sender(delivery::Exchange& exchange, delivery::Dispatcher& dispatcher, delivery::Outbox& outbox)
      : exchange_(exchange), dispatcher_(dispatcher), outbox_(outbox) {}

  // Whether the session has credit, and the windows have room, for a value that the subscription starts with.
  bool has_room(const delivery::Subscription& subscription, const Value& value) const;
  void send(delivery::Subscription& subscription, const ValuePtr& value, Occasion occasion);
  void send_end(delivery::Subscription& subscription);
  void report_drop(const delivery::Subscription& subscription);

 private:
  delivery::Exchange& exchange_;
  delivery::Dispatcher& dispatcher_;
  delivery::Outbox& outbox_;
};

}  // namespace pssp::retained
