#include "common/mqtt/packets.h"

#include <algorithm>
#include <array>

#include "common/mqtt/properties.h"

namespace pssp::mqtt {
namespace {

// The Subscription Options byte (3.8.3.1). 3.1.1 has only the QoS.
constexpr uint8_t kOptionQos = 0x03;
constexpr uint8_t kOptionNoLocal = 0x04;
constexpr uint8_t kOptionRetainAsPublished = 0x08;
constexpr int kOptionRetainHandlingShift = 4;
constexpr uint8_t kOptionsReserved = 0xc0;

constexpr Fault kZeroPacketId = protocol_error("a Packet Identifier may not be 0");
constexpr Fault kCutShort = malformed("the packet is cut short");
constexpr Fault kTooLong = malformed("the packet has bytes after its last field");

// The tables of 3.4.2.1, 3.6.2.1 and 3.14.2.1.
bool client_may_give(PacketType type, Reason reason) {
  using enum Reason;
  static constexpr std::array kToPublish = {success,
                                            no_matching_subscribers,
                                            unspecified_error,
                                            implementation_specific_error,
                                            not_authorized,
                                            topic_name_invalid,
                                            packet_identifier_in_use,
                                            quota_exceeded,
                                            payload_format_invalid};
  static constexpr std::array kToDisconnect = {success,
                                               disconnect_with_will,
                                               unspecified_error,
                                               malformed_packet,
                                               protocol_error,
                                               implementation_specific_error,
                                               topic_name_invalid,
                                               receive_maximum_exceeded,
                                               topic_alias_invalid,
                                               packet_too_large,
                                               message_rate_too_high,
                                               quota_exceeded,
                                               administrative_action,
                                               payload_format_invalid};
  if (type == PacketType::disconnect) return std::ranges::count(kToDisconnect, reason) != 0;
  if (type == PacketType::puback || type == PacketType::pubrec)
    return std::ranges::count(kToPublish, reason) != 0;
  return reason == success || reason == packet_identifier_not_found;
}

// What ends an acknowledgement or a DISCONNECT: in 5.0 a reason code and properties, each of which may be
// absent.
MaybeFault read_outcome(Version version, PacketType type, ByteReader& reader, Disconnect& out) {
  using enum PropertyId;
  if (reader.at_end()) return std::nullopt;
  if (version != Version::v5) return kTooLong;
  out.reason = static_cast<Reason>(reader.read<uint8_t>());
  if (!client_may_give(type, out.reason))
    return protocol_error("a client may not give this reason code here");
  if (reader.at_end()) return std::nullopt;
  PropertyReader properties(reader,
                            type == PacketType::disconnect
                                ? PropertySet{reason_string, user_property, session_expiry, server_reference}
                                : PropertySet{reason_string, user_property});
  while (const std::optional<Property> property = properties.next()) {
    if (property->id == reason_string) out.reason_string = property->bytes;
    if (property->id == session_expiry) out.session_expiry_seconds = property->number;
  }
  if (properties.fault()) return properties.fault();
  if (!reader.at_end()) return kTooLong;
  return std::nullopt;
}

MaybeFault parse_options(Version version, uint8_t byte, FilterRequest& out) {
  if (version != Version::v5 ? byte > 2 : (byte & kOptionsReserved) != 0) {
    return malformed("a subscription's options have a reserved value");
  }
  out.options = {.qos = static_cast<uint8_t>(byte & kOptionQos),
                 .no_local = (byte & kOptionNoLocal) != 0,
                 .retain_as_published = (byte & kOptionRetainAsPublished) != 0,
                 .retain_handling = static_cast<RetainHandling>(byte >> kOptionRetainHandlingShift)};
  if (out.options.qos > 2 || out.options.retain_handling > RetainHandling::do_not_send) {
    return protocol_error("a subscription's QoS and Retain Handling are 0, 1 or 2");
  }
  if (out.options.no_local && !out.parts.share_group.empty()) {
    return protocol_error("a shared subscription may not have No Local");
  }
  return std::nullopt;
}

MaybeFault read_filter(Version version, PacketType type, ByteReader& reader, FilterRequest& out) {
  out.text = reader.take_sized<uint16_t>();
  const uint8_t options = type == PacketType::subscribe ? reader.read<uint8_t>() : 0;
  if (!reader.ok()) return kCutShort;
  out.refusal = parse_filter(out.text, out.parts);
  if (out.refusal && out.refusal->reason == Reason::malformed_packet) return out.refusal;
  return parse_options(version, options, out);
}

MaybeFault parse_filter_list(Version version, PacketType type, std::string_view body, FilterList& out) {
  using enum PropertyId;
  ByteReader reader(body);
  out.packet_id = reader.read<uint16_t>();
  if (!reader.ok()) return kCutShort;
  if (out.packet_id == 0) return kZeroPacketId;
  if (version == Version::v5) {
    PropertyReader properties(reader, type == PacketType::subscribe
                                          ? PropertySet{user_property, subscription_identifier}
                                          : PropertySet{user_property});
    while (const std::optional<Property> property = properties.next()) {
      if (property->id == subscription_identifier) out.subscription_identifier = property->number;
    }
    if (properties.fault()) return properties.fault();
  }
  if (reader.at_end()) return protocol_error("SUBSCRIBE and UNSUBSCRIBE need a filter");
  while (!reader.at_end()) {
    if (out.filters.size() == kMaxFiltersInPacket) {
      return Fault{Reason::quota_exceeded, "a packet may have 4,096 filters"};
    }
    if (const MaybeFault fault = read_filter(version, type, reader, out.filters.emplace_back())) return fault;
  }
  return std::nullopt;
}

}  // namespace

MaybeFault check_header(Version version, const FixedHeader& header) {
  using enum PacketType;
  if (const MaybeFault fault = check_remaining_length(version, header)) return fault;
  if (header.type == publish) {
    const int qos = (header.flags & publish_flag::kQosMask) >> publish_flag::kQosShift;
    if (qos == 3) return malformed("there is no QoS 3");
    if (qos == 0 && (header.flags & publish_flag::kDuplicate) != 0)
      return malformed("DUP must be 0 at QoS 0");
    return std::nullopt;
  }
  if (header.type == reserved || (header.type == auth && version != Version::v5)) {
    return malformed("the packet's type is reserved");
  }
  if (header.flags != fixed_flags(header.type)) return malformed("the packet's reserved flags are wrong");
  switch (header.type) {
    case connect:
      return protocol_error("a connection has only one CONNECT");
    case auth:
      return protocol_error("AUTH needs an Authentication Method");
    case connack:
    case suback:
    case unsuback:
    case pingresp:
      return protocol_error("only a server sends this packet");
    case pingreq:
      return header.body_bytes == 0 ? MaybeFault() : kTooLong;
    default:
      return std::nullopt;
  }
}

MaybeFault detail::take_publish_properties(Publish& out) {
  using enum PropertyId;
  ByteReader reader(out.payload);
  PropertyReader properties(reader, {payload_format, message_expiry, content_type, response_topic,
                                     correlation_data, user_property, topic_alias, subscription_identifier});
  while (const std::optional<Property> property = properties.next()) {
    if (property->id == subscription_identifier) {
      return protocol_error("a client's PUBLISH may not have a Subscription Identifier");
    }
    if (property->id == topic_alias) {
      out.topic_alias = static_cast<uint16_t>(property->number);
    } else {
      note_message_property(*property, properties.encoded(), out.properties);
    }
  }
  out.payload = reader.rest();
  return properties.fault();
}

MaybeFault parse_ack(Version version, PacketType type, std::string_view body, Ack& out) {
  ByteReader reader(body);
  out.packet_id = reader.read<uint16_t>();
  if (!reader.ok()) return kCutShort;
  if (out.packet_id == 0) return kZeroPacketId;
  Disconnect outcome;
  const MaybeFault fault = read_outcome(version, type, reader, outcome);
  out.reason = outcome.reason;
  out.reason_string = outcome.reason_string;
  return fault;
}

MaybeFault parse_subscribe(Version version, std::string_view body, FilterList& out) {
  return parse_filter_list(version, PacketType::subscribe, body, out);
}

MaybeFault parse_unsubscribe(Version version, std::string_view body, FilterList& out) {
  return parse_filter_list(version, PacketType::unsubscribe, body, out);
}

MaybeFault parse_disconnect(Version version, std::string_view body, Disconnect& out) {
  ByteReader reader(body);
  return read_outcome(version, PacketType::disconnect, reader, out);
}

}  // namespace pssp::mqtt
