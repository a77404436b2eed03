#pragma once

#include <vector>

#include "broker/messages/control_messages.h"
#include "broker/messages/core_messages.h"
#include "broker/persistence/store/row.h"

namespace pssp::delivery {

// Where a session's events go.
struct Recipient {
  messages::SessionId session = 0;
  uint32_t core = 0;
};

// Gathers what the persistence thread has to say to each core, in order, until it is taken for sending.
class Outbox {
 public:
  explicit Outbox(size_t cores) : batches_(cores) {}

  template <typename Event>
  void send(Recipient to, Event event) {
    batches_[to.core].events.push_back({to.session, std::move(event)});
  }

  // Tells a publisher that one more of its publishes is on disk.
  void acknowledge(Recipient to, messages::Receipt receipt, uint32_t content_bytes);

  // Returns what it costs in credit.
  uint64_t deliver(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                   const store::RowPtr& row);

  bool has_events(size_t core) const { return !batches_[core].events.empty(); }
  messages::EventBatch take(size_t core);

 private:
  // The core's newest event, if it is of this type and for this session, so that it can be extended.
  template <typename Event>
  Event* last_event_for(Recipient to) {
    std::vector<messages::Event>& events = batches_[to.core].events;
    return !events.empty() && events.back().session == to.session ? std::get_if<Event>(&events.back().what)
                                                                  : nullptr;
  }

  std::vector<messages::EventBatch> batches_;
};

}  // namespace pssp::delivery
