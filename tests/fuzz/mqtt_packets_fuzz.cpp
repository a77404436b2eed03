// What an MQTT client sends: whatever the codec accepts is within its limits, and can be passed on to a
// subscriber.

#include "common/mqtt/connect.h"
#include "common/mqtt/headers.h"
#include "common/wire/frame.h"
#include "common/wire/topic.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

using mqtt::PacketType;
using mqtt::Version;

mqtt::Publish parse_delivery(const ByteBuffer& packet) {
  const std::optional<mqtt::FixedHeader> header = mqtt::read_fixed_header(packet.view());
  require(header && header->packet_bytes() == packet.size() && !mqtt::check_header(Version::v5, *header));
  mqtt::Publish publish;
  require(
      !mqtt::parse_publish(Version::v5, header->flags, packet.view().substr(header->header_bytes), publish));
  return publish;
}

// Whatever the headers hold, the PUBLISH that is made of them parses.
void check_delivery(std::string_view topic, std::string_view headers, std::string_view payload) {
  ByteBuffer properties;
  mqtt::append_properties(properties, headers);
  const mqtt::PublishHead head{.topic = topic,
                               .payload_bytes = payload.size(),
                               .qos = 1,
                               .packet_id = 1,
                               .properties = properties.view()};
  ByteBuffer packet;
  mqtt::append_publish_head(packet, Version::v5, head);
  packet.append(payload);
  require(packet.size() == mqtt::publish_bytes(Version::v5, head));
  const mqtt::Publish again = parse_delivery(packet);
  require(again.topic == topic && again.payload == payload &&
          again.properties.for_headers == properties.view());
}

void check_message(std::string_view topic, const mqtt::MessageProperties& properties,
                   std::string_view payload) {
  ByteBuffer headers;
  if (mqtt::check_topic(topic) || mqtt::append_headers(headers, properties.for_headers)) return;
  require(wire::is_valid_topic(topic) && headers.size() <= wire::kMaxHeadersBytes);
  require(wire::for_each_header(headers.view(), [](std::string_view name, std::string_view) {
    require(!name.starts_with(wire::kReservedHeaderPrefix));
  }));
  check_delivery(topic, headers.view(), payload);
}

void check_connect(std::string_view stream) {
  mqtt::Connect connect;
  if (mqtt::parse_connect(stream, connect) || connect.packet_bytes == 0) return;
  require(connect.recipient && connect.packet_bytes <= std::min(stream.size(), mqtt::kMaxConnectBytes));
  require(connect.receive_maximum > 0 && connect.client_identifier.size() <= mqtt::kMaxClientIdentifierBytes);
  if (connect.will) check_message(connect.will->topic, connect.will->properties, connect.will->payload);
  // The first part of a good CONNECT is never a fault.
  mqtt::Connect part;
  require(!mqtt::parse_connect(stream.substr(0, stream.size() % connect.packet_bytes), part));
}

void check_filters(const mqtt::FilterList& list) {
  require(list.packet_id != 0 && !list.filters.empty() && list.subscription_identifier <= mqtt::kMaxVarint);
  for (const mqtt::FilterRequest& request : list.filters) {
    require(request.options.qos <= 2 && request.text.ends_with(request.parts.filter));
    require(request.refusal || wire::is_valid_filter(request.parts.filter));
  }
}

void check_packet(Version version, const mqtt::FixedHeader& header, std::string_view body) {
  if (header.type == PacketType::publish) {
    mqtt::Publish publish;
    if (mqtt::parse_publish(version, header.flags, body, publish)) return;
    require(publish.qos <= 2 && (publish.packet_id != 0) == (publish.qos != 0));
    require(publish.topic_alias <= mqtt::kMaxTopicAliases && body.ends_with(publish.payload));
    check_message(publish.topic, publish.properties, publish.payload);
  } else if (header.type == PacketType::subscribe || header.type == PacketType::unsubscribe) {
    const auto parse = header.type == PacketType::subscribe ? mqtt::parse_subscribe : mqtt::parse_unsubscribe;
    if (mqtt::FilterList list; !parse(version, body, list)) check_filters(list);
  } else if (header.type == PacketType::disconnect) {
    mqtt::Disconnect disconnect;
    require(mqtt::parse_disconnect(version, body, disconnect) ||
            mqtt::is_valid_string(disconnect.reason_string));
  } else if (header.type != PacketType::pingreq) {
    mqtt::Ack ack;
    require(mqtt::parse_ack(version, header.type, body, ack) || ack.packet_id != 0);
  }
}

}  // namespace

void run(std::string_view input) {
  const Version version = take_byte(input) % 2 == 0 ? Version::v3_1_1 : Version::v5;
  check_connect(input);
  check_delivery("t", input.substr(0, wire::kMaxHeadersBytes), "");
  const std::optional<mqtt::FixedHeader> header = mqtt::read_fixed_header(input);
  // The body is the rest, whatever the header announces, so that a mutation need not get the length right.
  if (header && !mqtt::check_header(version, *header))
    check_packet(version, *header, input.substr(header->header_bytes));
}

}  // namespace pssp::fuzz
