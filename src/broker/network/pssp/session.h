#pragma once

#include "broker/network/pssp/subscriptions.h"
#include "broker/network/session.h"

namespace pssp::network {

// A session that speaks PSSP (docs/protocol.md), from CONNACK on.
class PsspSession final : public Session {
 public:
  // A further REQUEST waits until one of these has been answered.
  static constexpr size_t kMaxPendingRequests = 16;

  PsspSession(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now);

  void greet(std::string_view connack) override;

 private:
  Reading read(std::span<char> input, Instant now) override;
  void tell(const messages::Event& event, const messages::EventBatch& batch, Instant now) override;
  void give_sign_of_life() override;
  void say_farewell(const wire::Error& error) override;
  bool has_had_subscriptions() const override { return subscriptions_.has_had_any(); }
  void advance_subscriptions() override { subscriptions_.advance(); }
  void end_revoked_subscriptions() override { subscriptions_.end_revoked(); }
  void end_subscriptions() override { subscriptions_.end_all(); }

  // Returns false if the header has ended the session.
  bool check_header(const wire::FrameHeader& header);
  Obstacle obstacle_to(const wire::FrameHeader& header, Instant now);
  void handle_publish(uint8_t flags, std::string_view body, Instant now);
  messages::Verdict judge(const wire::Publish& publish);
  [[gnu::noinline]] void refuse_publish(uint64_t publish_id, messages::Verdict verdict,
                                        std::string_view topic, Instant now);
  void on_publish_refused(const messages::PublishRefused& event, Instant now);
  void handle_other(const wire::FrameHeader& header, std::string_view body, Instant now);

  // These end the session for the client's fault.
  [[gnu::noinline]] void refuse_header(wire::FrameHeader header);
  [[gnu::noinline]] void refuse_malformed_publish();
  [[gnu::noinline]] void refuse_payload(size_t bytes);
  void refuse_frame(wire::FrameType type, std::string_view cause);

  uint32_t pending_requests_ = 0;
  PsspSubscriptions subscriptions_;
};

}  // namespace pssp::network
