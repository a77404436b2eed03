#pragma once

#include "broker/messages/mqtt_login.h"
#include "broker/network/session_parts.h"

namespace pssp::network {

// Puts messages and gaps in one MQTT client's send queue, within what its CONNECT said that it can take.
class MqttOutput {
 public:
  // A session that subscribes to this gets its own gaps there.
  static constexpr std::string_view kGapTopic = "$gap";

  MqttOutput(const messages::MqttTerms& terms, SessionParts& parts, SendQueue& queue)
      : recipient_(terms.recipient), origin_(terms.origin), parts_(parts), queue_(queue) {}

  const mqtt::Recipient& recipient() const { return recipient_; }
  bool is_v5() const { return recipient_.version == mqtt::Version::v5; }
  uint64_t origin() const { return origin_; }
  SendQueue& queue() { return queue_; }

  // Adds a PUBLISH, and returns success. Otherwise it returns why this client cannot be sent the message.
  // `has_credit` is as for SendQueue::add_message().
  mqtt::Reason send(const SharedContent& content, const messages::MqttStamp& stamp, uint32_t identifier,
                    bool has_credit);
  // As Subscription::send_whole().
  bool send_whole(MessageRun& run, uint32_t identifier);

  // PUBACK, PUBREC, PUBREL or PUBCOMP.
  void send_ack(mqtt::PacketType type, uint16_t packet_id, mqtt::Reason reason, std::string_view text = {}) {
    queue_.add_reply(
        [&](ByteBuffer& out) { mqtt::append_ack(out, recipient_, type, packet_id, reason, text); });
  }

  // `identifier` is that of the subscription to kGapTopic. Without one, send_gap() does nothing.
  void set_gap_subscription(std::optional<uint32_t> identifier) { gap_identifier_ = identifier; }
  void send_gap(const json::Object& body);

 private:
  const mqtt::Recipient recipient_;
  const uint64_t origin_;
  SessionParts& parts_;
  SendQueue& queue_;
  std::optional<uint32_t> gap_identifier_;
};

}  // namespace pssp::network
