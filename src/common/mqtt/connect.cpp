#include "common/mqtt/connect.h"

#include "common/mqtt/properties.h"

namespace pssp::mqtt {
namespace {

// The Connect Flags (3.1.2.3).
constexpr uint8_t kReservedFlag = 0x01;
constexpr uint8_t kCleanStartFlag = 0x02;
constexpr uint8_t kWillFlag = 0x04;
constexpr uint8_t kWillQosFlags = 0x18;
constexpr int kWillQosShift = 3;
constexpr uint8_t kWillRetainFlag = 0x20;
constexpr uint8_t kPasswordFlag = 0x40;
constexpr uint8_t kUserNameFlag = 0x80;

constexpr char kConnectFirstByte = 0x10;
// Enough for the Protocol Name and Level of every version. No CONNECT is shorter.
constexpr size_t kProtocolBytes = 9;

constexpr Fault kConnectCutShort = malformed("CONNECT is cut short");

MaybeFault read_protocol(ByteReader& reader, Connect& out) {
  const std::string_view name = reader.take_sized<uint16_t>();
  const auto version = static_cast<Version>(reader.read<uint8_t>());
  if (name != "MQTT" && name != "MQIsdp") return malformed("the Protocol Name is not MQTT");
  // A client of another version is answered as 3.1.1 says, which those of 3.1 understand too.
  out.recipient.emplace();
  if (name != "MQTT" || (version != Version::v3_1_1 && version != Version::v5)) {
    return Fault{Reason::unsupported_protocol_version, "only MQTT 3.1.1 and 5.0 are served"};
  }
  out.recipient->version = version;
  return std::nullopt;
}

MaybeFault check_connect_flags(Version version, uint8_t flags) {
  if ((flags & kReservedFlag) != 0) return malformed("CONNECT's reserved flag is set");
  if ((flags & kWillQosFlags) == kWillQosFlags) return malformed("there is no Will QoS 3");
  if ((flags & kWillFlag) == 0 && (flags & (kWillQosFlags | kWillRetainFlag)) != 0) {
    return malformed("Will QoS and Will Retain need a will");
  }
  if (version != Version::v5 && (flags & kPasswordFlag) != 0 && (flags & kUserNameFlag) == 0) {
    return malformed("a Password needs a User Name");
  }
  return std::nullopt;
}

MaybeFault read_connect_properties(ByteReader& reader, Connect& out) {
  using enum PropertyId;
  PropertyReader properties(reader,
                            {session_expiry, receive_maximum, maximum_packet_size, topic_alias_maximum,
                             request_response_information, request_problem_information, user_property,
                             authentication_method, authentication_data});
  bool has_method = false;
  bool has_data = false;
  while (const std::optional<Property> property = properties.next()) {
    if (property->id == session_expiry) out.session_expiry_seconds = property->number;
    if (property->id == receive_maximum) out.receive_maximum = static_cast<uint16_t>(property->number);
    if (property->id == maximum_packet_size) out.recipient->max_packet_bytes = property->number;
    if (property->id == request_problem_information)
      out.recipient->wants_problem_information = property->number != 0;
    has_method |= property->id == authentication_method;
    has_data |= property->id == authentication_data;
  }
  if (properties.fault()) return properties.fault();
  if (has_method) return Fault{Reason::bad_authentication_method, "only a User Name and Password log in"};
  if (has_data) return protocol_error("Authentication Data needs an Authentication Method");
  return std::nullopt;
}

MaybeFault read_will(Version version, uint8_t flags, ByteReader& reader, ConnectWill& out) {
  using enum PropertyId;
  out.qos = (flags & kWillQosFlags) >> kWillQosShift;
  out.retain = (flags & kWillRetainFlag) != 0;
  if (version == Version::v5) {
    PropertyReader properties(reader, {payload_format, message_expiry, content_type, response_topic,
                                       correlation_data, user_property, will_delay});
    while (const std::optional<Property> property = properties.next()) {
      if (property->id == will_delay) {
        out.delay_seconds = property->number;
      } else {
        note_message_property(*property, properties.encoded(), out.properties);
      }
    }
    if (properties.fault()) return properties.fault();
  }
  out.topic = reader.take_sized<uint16_t>();
  out.payload = reader.take_sized<uint16_t>();
  return reader.ok() ? check_topic(out.topic) : kConnectCutShort;
}

MaybeFault read_connect_payload(Version version, uint8_t flags, ByteReader& reader, Connect& out) {
  out.client_identifier = reader.take_sized<uint16_t>();
  if ((flags & kWillFlag) != 0) {
    if (const MaybeFault fault = read_will(version, flags, reader, out.will.emplace())) return fault;
  }
  if ((flags & kUserNameFlag) != 0) out.user_name = reader.take_sized<uint16_t>();
  if ((flags & kPasswordFlag) != 0) out.password = reader.take_sized<uint16_t>();
  if (!reader.ok()) return kConnectCutShort;
  if (!reader.at_end()) return malformed("CONNECT has bytes after its last field");
  if (!is_valid_string(out.client_identifier) || !is_valid_string(out.user_name)) {
    return malformed("the Client Identifier or User Name is not UTF-8, or holds U+0000");
  }
  if (out.client_identifier.size() > kMaxClientIdentifierBytes) {
    return Fault{Reason::client_identifier_not_valid, "a Client Identifier may have 256 bytes"};
  }
  if (out.client_identifier.empty() && version != Version::v5 && !out.clean_start) {
    return Fault{Reason::client_identifier_not_valid, "Clean Session 0 needs a Client Identifier"};
  }
  return std::nullopt;
}

}  // namespace

MaybeFault parse_connect(std::string_view stream, Connect& out) {
  if (!stream.empty() && stream.front() != kConnectFirstByte) {
    return protocol_error("the first packet must be an MQTT CONNECT");
  }
  const std::optional<FixedHeader> header = read_fixed_header(stream);
  if (!header) return std::nullopt;
  if (const MaybeFault fault = check_remaining_length(Version::v3_1_1, *header)) return fault;
  if (header->body_bytes < kProtocolBytes) return kConnectCutShort;
  const std::string_view body = stream.substr(header->header_bytes, header->body_bytes);
  if (body.size() < kProtocolBytes) return std::nullopt;

  ByteReader reader(body);
  if (const MaybeFault fault = read_protocol(reader, out)) return fault;
  const Version version = out.recipient->version;
  if (const MaybeFault fault = check_remaining_length(version, *header)) return fault;
  if (header->packet_bytes() > kMaxConnectBytes)
    return Fault{Reason::packet_too_large, "CONNECT may have 128 KiB"};
  if (body.size() < header->body_bytes) return std::nullopt;
  out.packet_bytes = header->packet_bytes();

  const auto flags = reader.read<uint8_t>();
  out.keep_alive_seconds = reader.read<uint16_t>();
  out.clean_start = (flags & kCleanStartFlag) != 0;
  if (const MaybeFault fault = check_connect_flags(version, flags)) return fault;
  if (version == Version::v5) {
    if (const MaybeFault fault = read_connect_properties(reader, out)) return fault;
  } else if (!out.clean_start) {
    out.session_expiry_seconds = kNeverExpires;
  }
  return read_connect_payload(version, flags, reader, out);
}

}  // namespace pssp::mqtt
