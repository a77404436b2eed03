#include "broker/persistence/delivery/outbox.h"

namespace pssp::delivery {

void Outbox::acknowledge(Recipient to, messages::Receipt receipt, uint32_t content_bytes) {
  messages::EventBatch& batch = batches_[to.core];
  auto* run = last_event_for<messages::PublishesStored>(to);
  if (run == nullptr) {
    send(to, messages::PublishesStored{static_cast<uint32_t>(batch.receipts.size())});
    run = last_event_for<messages::PublishesStored>(to);
  }
  batch.receipts.push_back(receipt);
  ++run->count;
  run->content_bytes += content_bytes;
}

uint64_t Outbox::deliver(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                         const store::RowPtr& row) {
  constexpr size_t kFrameOverheadBytes =
      wire::kFrameHeaderBytes + sizeof subscription_id + wire::kDeliveryStampBytes;
  messages::EventBatch& batch = batches_[to.core];
  if (batch.owners.empty() || batch.owners.back() != row) batch.owners.push_back(row);

  auto* run = last_event_for<messages::Deliveries>(to);
  if (run == nullptr || run->subscription_id != subscription_id) {
    send(to, messages::Deliveries{subscription_id, static_cast<uint32_t>(batch.deliveries.size())});
    run = last_event_for<messages::Deliveries>(to);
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
