#include "bench/load/fleet.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

// MQTT 3.1.1. Only a device at QoS 1 has a lasting session. A group is a $share subscription.
class MqttClient final : public Client {
 public:
  using Client::Client;

  void publish(std::string_view topic, std::string_view payload) override {
    const size_t id_bytes = qos_ * sizeof last_packet_id_;
    ByteBuffer& packet =
        begin_packet(kPublish, qos_ << 1, sizeof(uint16_t) + topic.size() + id_bytes + payload.size());
    packet.append_sized<uint16_t>(topic);
    if (qos_ == 1) packet.append_be(next_packet_id());
    packet.append(payload);
  }

  void keep_alive() override {
    if (logs_in()) begin_packet(kPingreq, 0, 0);
  }

 private:
  enum PacketType : uint8_t {
    kConnect = 1,
    kConnack,
    kPublish,
    kPuback,
    kSubscribe = 8,
    kSuback,
    kPingreq = 12
  };
  static constexpr uint8_t kQosFlags = 0x06;
  static constexpr uint8_t kSubscribeFlags = 0x02;

  ByteBuffer& begin_packet(PacketType type, int flags, size_t body_bytes) {
    ByteBuffer& packet = out();
    packet.append_be(static_cast<uint8_t>(type << 4 | flags));
    packet.append_varint(body_bytes);
    return packet;
  }

  uint16_t next_packet_id() {
    if (++last_packet_id_ == 0) ++last_packet_id_;
    return last_packet_id_;
  }

  bool logs_in() const { return role().credentials != nullptr || !target().profile.client_id.empty(); }

  void greet() override {
    constexpr uint8_t kVersion = 4;
    constexpr uint8_t kCleanSession = 0x02;
    constexpr uint8_t kUserNameAndPassword = 0xc0;
    const bool lasts = role().resumes && qos_ == 1;
    ByteBuffer body;
    body.append_sized<uint16_t>("MQTT");
    body.append_be(kVersion);
    body.append_be<uint8_t>((lasts ? 0 : kCleanSession) | (logs_in() ? kUserNameAndPassword : 0));
    body.append_be<uint16_t>(logs_in() ? options().keep_alive_seconds : 0);
    body.append_sized<uint16_t>(role().name);
    if (const Credentials* own = role().credentials) {
      body.append_sized<uint16_t>(concat(own->client_id, '/', own->client_id));
      body.append_sized<uint16_t>(own->password);
    } else if (const Profile& profile = target().profile; logs_in()) {
      body.append_sized<uint16_t>(concat(profile.client_id, '/', profile.username));
      body.append_sized<uint16_t>(profile.password);
    }
    begin_packet(kConnect, 0, body.size()).append(body.view());
  }

  void subscribe() {
    const std::string& group = options().group;
    ByteBuffer body;
    body.append_be(next_packet_id());
    body.append_sized<uint16_t>(group.empty() ? filter('+') : concat("$share/", group, '/', filter('+')));
    body.append_be(qos_);
    begin_packet(kSubscribe, kSubscribeFlags, body.size()).append(body.view());
  }

  size_t parse(std::string_view input) override {
    for (ByteReader reader(input);;) {
      const size_t used = input.size() - reader.rest().size();
      const auto first_byte = reader.read<uint8_t>();
      const std::string_view body = reader.take(reader.read_varint());
      if (!reader.ok()) return used;
      on_packet(first_byte, body);
    }
  }

  void on_packet(uint8_t first_byte, std::string_view body) {
    ByteReader reader(body);
    switch (first_byte >> 4) {
      case kPublish:
        reader.take_sized<uint16_t>();
        if ((first_byte & kQosFlags) != 0) {
          begin_packet(kPuback, 0, sizeof(uint16_t)).append_be(reader.read<uint16_t>());
        }
        return deliver(reader.rest());
      case kPuback:
        return confirm(1);
      case kConnack:
        if (!body.ends_with('\0'))
          throw Failure(logs_in() ? "it refused the MQTT login" : "it refused an anonymous MQTT connection");
        return role().subscribes ? subscribe() : ready();
      case kSuback:
        if (!body.ends_with(static_cast<char>(qos_))) throw Failure("it refused the subscription or its QoS");
        return ready();
      default:
        return;
    }
  }

  const uint8_t qos_ = options().qos;
  uint16_t last_packet_id_ = 0;
};

}  // namespace

std::unique_ptr<Client> make_mqtt_client(Fleet& fleet, Role role) {
  return std::make_unique<MqttClient>(fleet, std::move(role));
}

}  // namespace pssp::bench
