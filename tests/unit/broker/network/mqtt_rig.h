#pragma once

#include "broker/network/mqtt/session.h"
#include "common/base/text.h"
#include "unit/broker/network/rig.h"

namespace pssp::network::test {

using mqtt::PacketType;
using mqtt::Version;

inline std::string mqtt_packet(PacketType type, std::string_view body, uint8_t flags = 0) {
  ByteBuffer out;
  mqtt::write_fixed_header(out.extend(1 + mqtt::varint_bytes(body.size())), type,
                           flags | mqtt::fixed_flags(type), body.size());
  out.append(body);
  return std::string(out.view());
}

inline std::string mqtt_string(std::string_view text) {
  return fields(static_cast<uint16_t>(text.size())) + std::string(text);
}

// The packets below are those of 5.0. `properties` is shorter than 128 bytes.
inline std::string mqtt_publish(std::string_view topic, std::string_view payload,
                                std::string_view properties = {}, uint8_t flags = 0) {
  return mqtt_packet(PacketType::publish,
                     concat(mqtt_string(topic), static_cast<char>(properties.size()), properties, payload),
                     flags);
}

inline std::string mqtt_subscribe(std::string_view filter, char qos = 0) {
  return mqtt_packet(PacketType::subscribe,
                     concat(fields(uint16_t{1}, uint8_t{0}), mqtt_string(filter), qos));
}

inline std::string topic_alias(uint16_t number) {
  return fields(uint8_t{0x23}, number);
}

// An MQTT client on the first core of a rig. A test plays the persistence thread for it, and takes its
// output.
class MqttClient final : SessionHost {
 public:
  explicit MqttClient(Rig& rig, Version version = Version::v5)
      : rig_(rig),
        core_(rig.cores[0]),
        session(terms_for(++rig.last_session), {.recipient = {version}, .origin = rig.last_session},
                core_.parts, *this, rig.now) {
    session.greet(mqtt_packet(PacketType::connack, fields(uint16_t{0}, uint8_t{0})));
  }
  MqttClient(const MqttClient&) = delete;
  MqttClient& operator=(const MqttClient&) = delete;
  ~MqttClient() { session.abandon(wire::make_error(wire::code::kShuttingDown, "")); }

  template <typename What>
  void tell(What what, const messages::EventBatch& batch = {}) {
    session.on_event({session.id(), std::move(what)}, batch, rig_.now);
    session.advance(rig_.now);
  }

  void begin() {
    tell(messages::MqttBegun{false, std::make_unique<std::vector<messages::MqttSubscription>>()});
    take_output();
  }

  void subscribe(std::string_view filter, char qos = 0) {
    send(mqtt_subscribe(filter, qos));
    tell(messages::MqttSubscribed{});
    rig_.settle();
    REQUIRE(take_output().size() == 6);
  }

  void send(std::string_view bytes) {
    core_.parts.work.begin_stage();
    session.input().append(bytes);
    session.on_input(rig_.now);
  }

  std::string take_output() {
    session.complete_output();
    std::string output;
    if (session.holds_output()) return output;
    SendQueue& queue = session.send_queue();
    queue.take_due_bytes();
    queue.take(queue.unsealed_bytes(), [&](std::string_view part) { output += part; });
    queue.on_sealed(output.size(), output.size());
    session.on_sent(output.size(), rig_.now);
    return output;
  }

 private:
  void attend() override {}
  void on_ended(std::string_view /*reason*/, std::string /*detail*/) override {}

  Rig& rig_;
  ManualCore& core_;

 public:
  MqttSession session;
};

}  // namespace pssp::network::test
