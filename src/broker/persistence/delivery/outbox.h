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

  // Lets write(ByteBuffer&) append frames, and returns their range for an event to name.
  template <typename Writer>
  messages::Frames encode(Recipient to, Writer write) {
    ByteBuffer& frames = batches_[to.core].frames;
    const size_t first = frames.size();
    write(frames);
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(frames.size() - first)};
  }

  messages::Frames encode_json(Recipient to, wire::FrameType type, const json::Object& body);
  messages::Frames encode_error(Recipient to, const wire::Error& error);

  // Returns what it costs in credit.
  uint64_t deliver(Recipient to, uint32_t subscription_id, const messages::Delivery& delivery,
                   const store::RowPtr& row);

  bool has_events(size_t core) const { return !batches_[core].events.empty(); }
  messages::EventBatch take(size_t core);

 private:
  std::vector<messages::EventBatch> batches_;
};

}  // namespace pssp::delivery
