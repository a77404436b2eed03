#pragma once

#include "broker/network/mqtt/publishes.h"
#include "broker/network/mqtt/subscriptions.h"
#include "broker/network/session.h"

namespace pssp::network {

// A session that speaks MQTT 3.1.1 or 5.0 (docs/mqtt.md). It lasts for one connection: what MQTT calls a
// session is the persistence thread's, with the packet IDs of deliveries and the will.
class MqttSession final : public Session {
 public:
  // A further PUBREC waits while this many have no PUBREL. Even a stray one gets that, from the persistence
  // thread, whose pipes one client could otherwise fill.
  static constexpr uint16_t kMaxUnansweredPubrecs = 1024;

  MqttSession(messages::Terms terms, const messages::MqttTerms& mqtt_terms, SessionParts& parts,
              SessionHost& host, Instant now);

  // The CONNACK is kept until the persistence thread has said whether a session is present.
  void greet(std::string_view connack) override;

 private:
  Reading read(std::span<char> input, Instant now) override;
  void tell(const messages::Event& event, const messages::EventBatch& batch, Instant now) override;
  // MQTT lets a server send no packet unasked that could serve as one.
  void give_sign_of_life() override {}
  void say_farewell(const wire::Error& error) override;
  bool has_had_subscriptions() const override { return subscriptions_.has_had_any(); }
  void advance_subscriptions() override { subscriptions_.advance(); }
  void end_revoked_subscriptions() override;
  void end_subscriptions() override { subscriptions_.end_all(); }
  bool may_leave_will() const override { return !has_withdrawn_will_; }

  // ---- The client's packets

  MaybeClosing check_header(const mqtt::FixedHeader& header) const;
  [[gnu::noinline]] MaybeClosing refuse_size(const mqtt::FixedHeader& header) const;
  Obstacle obstacle_to(const mqtt::FixedHeader& header, Instant now);
  // Returns an obstacle, and does nothing, if only the body shows that the packet has to wait.
  Obstacle handle_other(mqtt::PacketType type, std::string_view body, Instant now);
  Obstacle handle_filters(mqtt::PacketType type, std::string_view body, Instant now);
  void handle_ack(mqtt::PacketType type, std::string_view body, Instant now);
  void handle_disconnect(std::string_view body);
  // Ends the session for the client's fault, unless `closing` is null.
  void close_if(MaybeClosing closing) {
    if (closing) [[unlikely]]
      close(*closing);
  }
  [[gnu::noinline]] void close(const MqttClosing& closing);

  // ---- The persistence thread's events

  void on_begun(const messages::MqttBegun& event);
  void on_publish_refused(const messages::PublishRefused& event, Instant now);
  void on_subscription_ended(const messages::Refused& event);

  bool is_greeted() const { return connack_.empty(); }

  MqttOutput output_;
  MqttPublishes publishes_;
  MqttSubscriptions subscriptions_;
  ByteBuffer connack_;                          // Empty once it has been sent.
  std::optional<mqtt::Reason> closing_reason_;  // Where the farewell's code alone would not give it.
  uint16_t unanswered_pubrecs_ = 0;
  const bool is_lasting_;
  bool has_withdrawn_will_ = false;
};

}  // namespace pssp::network
