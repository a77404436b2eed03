#include "broker/persistence/delivery/outbox.h"

namespace pssp::delivery {

messages::Frames Outbox::encode_json(Recipient to, wire::FrameType type, const json::Object& body) {
  return encode(to, [&](ByteBuffer& out) { wire::append_json_frame(out, type, body); });
}

messages::Frames Outbox::encode_error(Recipient to, const wire::Error& error) {
  return encode(to, [&](ByteBuffer& out) { wire::append_error(out, error, wire::Severity::non_fatal); });
}

uint64_t Outbox::deliver(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                         const store::RowPtr& row) {
  constexpr size_t kFrameOverheadBytes =
      wire::kFrameHeaderBytes + sizeof subscription_id + wire::kDeliveryStampBytes;
  messages::EventBatch& batch = batches_[to.core];
  if (batch.owners.empty() || batch.owners.back() != row) batch.owners.push_back(row);

  messages::Deliveries* run = nullptr;
  if (!batch.events.empty() && batch.events.back().session == to.session) {
    run = std::get_if<messages::Deliveries>(&batch.events.back().what);
  }
  if (run == nullptr || run->subscription_id != subscription_id) {
    send(to, messages::Deliveries{subscription_id, static_cast<uint32_t>(batch.deliveries.size()), 0, 0});
    run = &std::get<messages::Deliveries>(batch.events.back().what);
  }
  const uint64_t cost = delivery.stamp.delivery_id == 0 ? 0 : kFrameOverheadBytes + delivery.content.size();
  batch.deliveries.push_back(delivery);
  ++run->count;
  run->cost_bytes += cost;
  return cost;
}

messages::EventBatch Outbox::take(size_t core) {
  return std::exchange(batches_[core], {});
}

}  // namespace pssp::delivery
