#include "broker/persistence/delivery/outbox.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

// The batch's newest event, if it is of this type and for this session, so that it can be extended.
template <typename Event>
Event* last_event_for(Recipient to, messages::EventBatch& batch) {
  if (batch.events.empty() || batch.events.back().session != to.session) return nullptr;
  return std::get_if<Event>(&batch.events.back().what);
}

// The last batch is the best guess at the size of the next, which then need not grow step by step.
messages::EventBatch take(messages::EventBatch& batch) {
  messages::EventBatch taken = std::exchange(batch, {});
  batch.events.reserve(taken.events.size());
  batch.deliveries.reserve(taken.deliveries.size());
  batch.receipts.reserve(taken.receipts.size());
  return taken;
}

}  // namespace

Outbox::Outbox(const std::vector<std::unique_ptr<messages::CoreLink>>& links, store::Committer& committer)
    : committer_(committer) {
  for (const auto& link : links) cores_.push_back({link.get()});
}

void Outbox::acknowledge(Recipient to, messages::Receipt receipt, uint32_t content_bytes) {
  messages::EventBatch& batch = cores_[to.core].answers;
  if (auto* run = last_event_for<messages::PublishesStored>(to, batch)) {
    ++run->count;
    run->content_bytes += content_bytes;
  } else {
    answer(to, messages::PublishesStored{static_cast<uint32_t>(batch.receipts.size()), 1, content_bytes});
  }
  batch.receipts.push_back(receipt);
}

uint64_t Outbox::add_delivery(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                              uint64_t least_cost) {
  constexpr size_t kFrameOverheadBytes =
      wire::kFrameHeaderBytes + sizeof subscription_id + wire::kDeliveryStampBytes;
  const uint64_t cost = delivery.stamp.delivery_id == 0 && !delivery.stamp.retained
                            ? 0
                            : std::max<uint64_t>(least_cost, kFrameOverheadBytes + delivery.content.size());
  messages::EventBatch& batch = cores_[to.core].events;
  auto* run = last_event_for<messages::Deliveries>(to, batch);
  if (run != nullptr && run->subscription_id == subscription_id) {
    ++run->count;
    run->cost_bytes += cost;
  } else {
    send(to, messages::Deliveries{subscription_id, static_cast<uint32_t>(batch.deliveries.size()), 1, cost});
  }
  batch.deliveries.push_back(delivery);
  return cost;
}

void Outbox::flush() {
  for (auto& [link, answers, events] : cores_) {
    link->answers.flush();
    const bool sends_answers = !answers.events.empty();
    if (sends_answers) link->answers.add(take(answers));
    link->events.flush();
    // No event may overtake an answer.
    const bool sends_events = !events.events.empty() && !link->answers.is_backed_up();
    if (sends_events) link->events.add(take(events));
    if (sends_answers || sends_events) link->events.ring();
  }
}

}  // namespace pssp::delivery
