#pragma once

#include "broker/network/subscription.h"

namespace pssp::network {

// A subscription that gets MESSAGE and GAP frames.
class PsspSubscription final : public Subscription {
 public:
  using Subscription::Subscription;

  void deliver(const wire::DeliveryStamp& stamp, const SharedContent& content) {
    report_missed();
    queue().add_message(
        [&](ByteBuffer& out) {
          wire::append_message_head(out, id(), stamp, content.bytes.size(), content.has_headers);
        },
        content.bytes, content.owner, stamp.delivery_id != 0 || stamp.retained);
  }

 private:
  bool send(const SharedContent& content, const LiveTraits& /*traits*/) override {
    deliver({}, content);
    return true;
  }

  bool send_whole(MessageRun& run) override {
    return queue().add_messages(run.frames_for(id()), run.count());
  }

  void send_gap(uint64_t messages) override {
    queue().add_json(wire::FrameType::gap,
                     {{"subscriptionId", id()}, {"reason", "slow_consumer"}, {"messages", messages}});
  }
};

}  // namespace pssp::network
