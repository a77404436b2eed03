#pragma once

#include "broker/network/session_parts.h"

namespace pssp::network {

// One session's publishing, in any protocol: permission, the rate limit, the window of unanswered publishes,
// and which way a QoS 0 message takes.
class Publisher {
 public:
  // The window while memory is tight.
  static constexpr size_t kTightWindowBytes = 64 * kKiB;

  // What the first bytes of a PUBLISH say about it.
  struct Outline {
    size_t frame_bytes;
    bool is_stored;  // Its QoS is above 0.
    bool retain;
  };

  Publisher(const messages::Terms& terms, SessionParts& parts) : terms_(terms), parts_(parts) {}
  Publisher(const Publisher&) = delete;
  Publisher& operator=(const Publisher&) = delete;
  ~Publisher();

  // ---- Waiting

  // What the next PUBLISH has to wait for. It may be asked any number of times about one frame.
  Obstacle obstacle_to(const Outline& next, const Waiter& session, Instant now) {
    if (is_limited_ && !is_paid_ && !pay(next.frame_bytes, session, now)) return Obstacle::rate;
    if (next.is_stored) return obstacle_to_queueing();
    if (next.retain || live_path_ == LivePath::storage) return obstacle_to_detour();
    return is_held_back_ ? obstacle_to_routing() : Obstacle::none;
  }
  Obstacle obstacle_to_queueing() const { return has_window() ? Obstacle::none : Obstacle::answers; }
  // What a message that takes another way has to wait for, so as to overtake no QoS 0 message that has gone
  // through the router.
  Obstacle obstacle_to_following();
  // Where the session waits for Obstacle::rate.
  io::Line<Waiter>& rate_line() { return tenant().throttle.line(); }
  Uploads::Share& upload_share() { return tenant().uploads; }

  // ---- Publishing

  // These two enclose consecutive publishes, during which the bytes of their topics and contents must stay
  // as they are, unless forget_bytes() is called.
  void begin_stretch() { is_limited_ = terms_.allowance && terms_.allowance->is_limited(); }
  void end_stretch();
  void forget_bytes() {
    permitted_topic_ = {};
    parts_.router.forget_content();
  }

  // Counts a PUBLISH that has met no obstacle, whatever becomes of it.
  void count(size_t frame_bytes) {
    is_paid_ = false;
    tenant().published.add({1, frame_bytes});
    ++parts_.counters.messages_in;
  }
  // Whether it is the topic that permits() allowed last, so that it needs no check of any kind.
  bool has_permitted(std::string_view topic) const { return !topic.empty() && topic == permitted_topic_; }
  // `topic` is valid.
  bool permits(std::string_view topic);

  // Sends a permitted QoS 0 message on its way.
  void publish_live(const wire::Content& content, const LiveTraits& traits, bool retain, Instant now) {
    if (live_path_ == LivePath::storage) return queue_live(content, traits.expiry_seconds, retain, now);
    live_path_ = LivePath::router;
    if (!parts_.router.publish(content, traits)) is_held_back_ = true;
  }
  // Puts `publish` on its way to the persistence thread, and in the window.
  void queue(const messages::QueuedPublish& publish, std::string_view content, Instant now);

  // Counts a refusal of the core's own, and keeps it for the operator.
  [[gnu::noinline]] void note_refusal(const wire::Error& error, std::string_view topic, Instant now);
  // The same for QoS 0, where it returns an error for the client at most once a second.
  [[gnu::noinline]] std::optional<wire::Error> refuse_live(messages::Verdict verdict, std::string_view topic,
                                                           Instant now);

  // ---- Answers

  // A frame that had been given room has been handled. Uploads counts it until all that has been published so
  // far is answered.
  void on_upload_handled();
  // Takes publishes out of the window, whatever became of them.
  void on_answered(uint32_t count, uint64_t content_bytes);
  void on_grants_changed() { likely_filter_ = 0; }

  // How many publishes have been put on their way to the persistence thread.
  uint64_t queued() const { return queued_; }
  bool awaits_answers() const { return unanswered_.messages > 0; }

  bool has_tenant() const { return tenant_ != nullptr; }
  // Lets go of the tenant until the next PUBLISH. Nothing may be unanswered, wait in the tenant's lines, or
  // have room for an upload.
  void rest() { tenant_.reset(); }

 private:
  // The way of the session's QoS 0 messages. A retained value is set by the persistence thread, so to keep
  // their order they all go that way from the first retained one on.
  enum class LivePath : uint8_t {
    unused,
    router,
    draining,  // What went through the router has yet to reach the other cores' subscriptions.
    storage,
  };

  [[gnu::noinline]] bool pay(size_t frame_bytes, const Waiter& session, Instant now);
  bool has_window() const;
  Tenant& tenant() {
    if (!tenant_) [[unlikely]]
      join_tenant();
    return *tenant_;
  }
  [[gnu::noinline]] void join_tenant();
  [[gnu::noinline]] Obstacle obstacle_to_routing();
  [[gnu::noinline]] Obstacle obstacle_to_detour();
  [[gnu::noinline]] void queue_live(const wire::Content& content, uint32_t expiry_seconds, bool retain,
                                    Instant now);

  const messages::Terms& terms_;
  SessionParts& parts_;
  // From the first PUBLISH until rest(), so always while one is unanswered. Most sessions of a fleet have
  // none.
  Tenants::Hold tenant_;

  std::string_view permitted_topic_;  // The last one of this stretch, which the next is likely to repeat.
  size_t likely_filter_ = 0;          // For auth::PackedPrincipal::may_publish().
  uint64_t queued_ = 0;
  uint64_t last_upload_ = 0;       // What `queued_` was after the last upload, or 0 once that is answered.
  PublishQueue::Load unanswered_;  // What is in the window.
  Instant next_refusal_;           // No refusal at QoS 0 is answered before this.
  uint64_t last_fan_out_ = 0;      // The next QoS 0 PUBLISH waits until this has finished.
  ChangeNumber barrier_ = 0;       // LivePath::draining ends when this is in force.
  LivePath live_path_ = LivePath::unused;
  bool is_held_back_ = false;  // The router has asked it to wait, for its fan-out or for the mesh.
  bool is_limited_ = false;    // The principal had a rate limit when this stretch began.
  bool is_paid_ = false;       // The rate limit has admitted the next PUBLISH.
  bool is_throttled_ = false;  // The rate limit has held the next PUBLISH back.
};

}  // namespace pssp::network
