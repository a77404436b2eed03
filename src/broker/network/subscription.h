#pragma once

#include <optional>

#include "broker/messages/mesh.h"
#include "broker/network/message_run.h"
#include "broker/network/send_queue.h"
#include "common/io/line.h"

namespace pssp::network {

struct Route;

// One subscription, as the router sees it: where its QoS 0 messages go, and how many did not fit. A subclass
// puts them in the words of its protocol.
class Subscription {
 public:
  // It stands in `owing_gaps`, which is its session's, while it has missed messages that it has not reported.
  Subscription(uint32_t id, SendQueue& queue, io::Line<Subscription>& owing_gaps)
      : queue_(queue), owing_gaps_(owing_gaps), id_(id) {}

  bool has_room_for(std::string_view content) const { return queue_.has_room_for(content.size()); }

  // Delivers a message at QoS 0. Returns false if it had to be dropped.
  bool offer(const SharedContent& content, const LiveTraits& traits = {}) {
    return admit(content.bytes) && send(content, traits);
  }

  // Delivers what fits of a run, and returns how many of its messages were dropped.
  size_t offer(const std::shared_ptr<MessageRun>& run) {
    if (run->traits().origin != 0 && skips_origin(run->traits().origin)) return 0;
    if (queue_.has_room_for(run->bytes())) {
      report_missed();
      if (send_whole(*run)) return 0;
    }
    size_t dropped = 0;
    const std::shared_ptr<const void> owner = run;
    run->for_each_message([&](std::string_view content, bool has_headers) {
      dropped += offer({content, has_headers, owner}, run->traits()) ? 0 : 1;
    });
    return dropped;
  }

  // Whether a QoS 0 message may be sent now. If not, it counts as missed.
  bool admit(std::string_view content) {
    const bool has_room = has_room_for(content);
    has_room ? report_missed() : miss(1);
    return has_room;
  }

  void miss(uint64_t messages) {
    if (unreported_ == 0) gap_place_.join(owing_gaps_, *this);
    unreported_ += messages;
    queue_.count_drops(messages);
  }

  // Tells the client of a gap, if it has missed anything since the last.
  void report_missed() {
    if (unreported_ == 0) [[likely]]
      return;
    send_gap(unreported_);
    forget_missed();
  }

 protected:
  ~Subscription() = default;

  uint32_t id() const { return id_; }
  SendQueue& queue() const { return queue_; }

  // Adds a QoS 0 message to the queue. Returns false if the client cannot be sent it.
  virtual bool send(const SharedContent& content, const LiveTraits& traits) = 0;
  // Adds a run in one piece. Returns false, and adds nothing, if its messages have to be sent one by one.
  virtual bool send_whole(MessageRun& run) = 0;
  virtual void send_gap(uint64_t messages) = 0;
  // Whether it has asked not to get what this publisher sends.
  virtual bool skips_origin(uint64_t /*origin*/) const { return false; }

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
