#pragma once

#include "broker/messages/mesh.h"
#include "broker/network/message_run.h"
#include "broker/network/outbox.h"

namespace pssp::network {

struct Route;

// One subscription, as the router sees it: where its messages go, and how many did not fit.
class Subscriber {
 public:
  Subscriber(uint32_t id, Outbox& outbox) : outbox_(outbox), id_(id) {}
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;

  bool has_room_for(std::string_view content) const { return outbox_.has_room_for(content.size()); }

  // At QoS 0. False if it was dropped.
  bool offer(std::string_view content, bool has_headers) {
    if (!has_room_for(content)) {
      miss(1);
      return false;
    }
    deliver({}, content, has_headers);
    return true;
  }

  // Returns how many were dropped.
  size_t offer(MessageRun& run) {
    size_t dropped = 0;
    if (outbox_.has_room_for(run.bytes())) {
      report_missed();
      outbox_.add_messages(run.frames_for(id_), run.count());
    } else {
      run.for_each_message([&](std::string_view content, bool has_headers) {
        dropped += offer(content, has_headers) ? 0 : 1;
      });
    }
    return dropped;
  }

  void deliver(const wire::DeliveryStamp& stamp, std::string_view content, bool has_headers) {
    report_missed();
    outbox_.add_message(id_, stamp, content, has_headers);
  }

  void miss(uint64_t messages) {
    unreported_ += messages;
    outbox_.count_drops(messages);
  }

  void report_missed() {
    if (unreported_ == 0) [[likely]]
      return;
    outbox_.add_json(
        wire::FrameType::gap,
        {{"subscriptionId", id_}, {"reason", "slow_consumer"}, {"messages", std::exchange(unreported_, 0)}});
  }

 private:
  friend class Router;

  Outbox& outbox_;
  const uint32_t id_;
  uint64_t unreported_ = 0;

  // The router's.
  Route* route_ = nullptr;  // Null unless new messages are routed to it.
  uint32_t position_ = 0;   // Among the route's broadcast subscribers.
  messages::MemberId member_ = messages::kNoMember;
};

}  // namespace pssp::network
