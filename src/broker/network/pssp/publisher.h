#pragma once

#include "broker/network/session_parts.h"

namespace pssp::network {

// One session's publishing: permission, the rate limit, the window of unacknowledged publishes, and refusals
// at QoS 0.
class Publisher {
 public:
  // The window while memory is tight.
  static constexpr size_t kTightWindowBytes = 64 * kKiB;

  Publisher(const messages::Terms& terms, SessionParts& parts, SendQueue& queue);
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  // What the next PUBLISH has to wait for. It may be asked any number of times about one frame.
  Obstacle obstacle_to(const wire::FrameHeader& header, const Waiter& session, Instant now) {
    if (is_limited_ && !is_paid_ && !pay(header, session, now)) return Obstacle::rate;
    if ((header.flags & wire::flag::kQos1) != 0) return has_window() ? Obstacle::none : Obstacle::answers;
    return is_held_back_ ? obstacle_to_routing() : Obstacle::none;
  }
  // Where the session waits for Obstacle::rate.
  io::Line<Waiter>& rate_line() { return tenant_->throttle.line(); }
  Uploads::Share& upload_share() { return tenant_->uploads; }

  // These two enclose consecutive calls of publish(), during which the bytes of the frames must not move.
  void begin_stretch() { is_limited_ = tenant_->throttle.is_limited(); }
  void end_stretch();
  void publish(const wire::Publish& publish, size_t frame_bytes, Instant now);

  // A frame that had been given room has been handled. Uploads counts it until all that has been published so
  // far is answered.
  void on_upload_handled();
  // Takes publishes out of the window, whatever became of them.
  void on_answered(uint32_t count, uint64_t content_bytes);

  void on_grants_changed() { likely_filter_ = 0; }

  // How many publishes have been put on their way to the persistence thread.
  uint64_t queued() const { return queued_; }

 private:
  [[gnu::noinline]] bool pay(const wire::FrameHeader& header, const Waiter& session, Instant now);
  bool has_window() const;
  [[gnu::noinline]] Obstacle obstacle_to_routing();
  messages::Verdict judge(const wire::Publish& publish);
  [[gnu::noinline]] void refuse_live(messages::Verdict verdict, std::string_view topic, Instant now);

  const messages::Terms& terms_;
  messages::MemoryAccount& memory_;
  messages::Counters& counters_;
  Router& router_;
  PublishQueue& publishes_;
  Uploads& uploads_;
  SendQueue& queue_;
  const Tenants::Hold tenant_;

  std::string_view permitted_topic_;  // The last one of this stretch, which the next is likely to repeat.
  size_t likely_filter_ = 0;          // For PrincipalSpec::may_publish().
  uint64_t queued_ = 0;
  uint64_t last_upload_ = 0;       // What `queued_` was after the last upload, or 0 once that is answered.
  PublishQueue::Load unanswered_;  // What is in the window.
  Instant next_refusal_;           // No refusal at QoS 0 is answered before this.
  uint64_t last_fan_out_ = 0;      // The next QoS 0 PUBLISH waits until this has finished.
  bool is_held_back_ = false;      // The router has asked it to wait, for that or for the mesh.
  bool is_limited_ = false;        // The principal had a rate limit when this stretch began.
  bool is_paid_ = false;           // The rate limit has admitted the next PUBLISH.
  bool is_throttled_ = false;      // The rate limit has held the next PUBLISH back.
};

}  // namespace pssp::network
