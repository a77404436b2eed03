#pragma once

#include <optional>

#include "broker/messages/mesh.h"
#include "broker/network/message_run.h"
#include "broker/network/send_queue.h"
#include "common/io/line.h"

namespace pssp::network {

struct Route;

// One subscription, as the router sees it: where its messages go, and how many did not fit.
class Subscription {
 public:
  // It stands in `owing_gaps`, which is its session's, while it has missed messages that it has not reported.
  Subscription(uint32_t id, SendQueue& queue, io::Line<Subscription>& owing_gaps)
      : queue_(queue), owing_gaps_(owing_gaps), id_(id) {}

  bool has_room_for(std::string_view content) const { return queue_.has_room_for(content.size()); }

  // Delivers a message at QoS 0. Returns false if it had to be dropped.
  bool offer(const SharedContent& content) {
    if (!has_room_for(content.bytes)) {
      miss(1);
      return false;
    }
    deliver({}, content);
    return true;
  }

  // Delivers what fits of a run, and returns how many of its messages were dropped.
  size_t offer(const std::shared_ptr<MessageRun>& run) {
    if (queue_.has_room_for(run->bytes())) {
      report_missed();
      if (queue_.add_messages(run->frames_for(id_), run->count())) return 0;
    }
    size_t dropped = 0;
    const std::shared_ptr<const void> owner = run;
    run->for_each_message([&](std::string_view content, bool has_headers) {
      dropped += offer({content, has_headers, owner}) ? 0 : 1;
    });
    return dropped;
  }

  void deliver(const wire::DeliveryStamp& stamp, const SharedContent& content) {
    report_missed();
    queue_.add_message(id_, stamp, content);
  }

  void miss(uint64_t messages) {
    if (unreported_ == 0) gap_place_.join(owing_gaps_, *this);
    unreported_ += messages;
    queue_.count_drops(messages);
  }

  // Sends a GAP, if it has missed anything since the last.
  void report_missed() {
    if (unreported_ == 0) [[likely]]
      return;
    queue_.add_json(wire::FrameType::gap,
                    {{"subscriptionId", id_}, {"reason", "slow_consumer"}, {"messages", unreported_}});
    forget_missed();
  }

 private:
  friend class FanOut;
  friend class Router;

  void forget_missed() {
    unreported_ = 0;
    gap_place_.leave();
  }

  SendQueue& queue_;
  io::Line<Subscription>& owing_gaps_;
  io::Line<Subscription>::Place gap_place_;
  uint64_t unreported_ = 0;
  const uint32_t id_;

  // The router keeps these.
  uint32_t position_ = 0;                     // Its index in Route::broadcast, unless it is in a group.
  Route* route_ = nullptr;                    // Null unless new messages are routed to it.
  std::optional<messages::MemberId> member_;  // Set while it is in a group.
  uint64_t last_fan_out_ = 0;                 // The number of the last FanOut that has served it.
};

}  // namespace pssp::network
