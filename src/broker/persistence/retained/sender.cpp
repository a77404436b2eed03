#include "broker/persistence/retained/sender.h"

namespace pssp::retained {

bool Sender::has_room(const delivery::Subscription& subscription, const Value& value) const {
  if (!exchange_.has_credit(subscription.session)) return false;
  if (subscription.cursor.is_live()) return true;
  const Courier* courier = courier_of(subscription);
  return courier != nullptr ? courier->has_room() : subscription.has_window(payload_bytes_of(value.record()));
}

void Sender::send(delivery::Subscription& subscription, const ValuePtr& value, Occasion occasion) {
  const store::Record& record = value->record();
  delivery::Session& session = subscription.session;
  const uint64_t least_cost = exchange_.least_delivery_cost();
  messages::Delivery delivery{.stamp = {.retained = occasion == Occasion::subscribing},
                              .content = record.content,
                              .has_headers = record.has_headers};
  if (Courier* courier = courier_of(subscription)) {
    session.unsent_bytes += courier->carry_value(subscription, delivery, value, least_cost);
    return;
  }
  if (occasion == Occasion::subscribing && !subscription.cursor.is_live()) {
    // It takes a place in the window under no offset, so answering it settles nothing in the cursor.
    const uint64_t delivery_id = subscription.add(
        {.payload_bytes = static_cast<uint32_t>(payload_bytes_of(record))}, dispatcher_.recent_time());
    delivery.stamp = {delivery_id, record.offset, record.sequence, record.stored_unix_us, 1, false, true};
  }
  session.unsent_bytes += outbox_.deliver(session.recipient, subscription.id, delivery, value, least_cost);
}

void Sender::send_end(delivery::Subscription& subscription) {
  if (Courier* courier = courier_of(subscription)) return courier->on_values_sent(subscription);
  outbox_.send(subscription.session.recipient, messages::RetainedEnd{subscription.id});
}

void Sender::report_drop(const delivery::Subscription& subscription) {
  outbox_.send(subscription.session.recipient, messages::Dropped{subscription.id});
}

}  // namespace pssp::retained
