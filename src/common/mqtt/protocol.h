#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/bytes.h"

// The words of MQTT 3.1.1 and 5.0, and the fixed header of a packet. Clause numbers are those of 5.0.
namespace pssp::mqtt {

// The Protocol Level of CONNECT.
enum class Version : uint8_t { v3_1_1 = 4, v5 = 5 };

enum class PacketType : uint8_t {
  reserved = 0,
  connect = 1,
  connack = 2,
  publish = 3,
  puback = 4,
  pubrec = 5,
  pubrel = 6,
  pubcomp = 7,
  subscribe = 8,
  suback = 9,
  unsubscribe = 10,
  unsuback = 11,
  pingreq = 12,
  pingresp = 13,
  disconnect = 14,
  auth = 15,
};

// The reason codes of 5.0 (2.4). Callers use them for both versions, and the writers translate for 3.1.1.
enum class Reason : uint8_t {
  success = 0x00,  // Also "normal disconnection" and "granted QoS 0".
  granted_qos_1 = 0x01,
  granted_qos_2 = 0x02,
  disconnect_with_will = 0x04,
  no_matching_subscribers = 0x10,
  no_subscription_existed = 0x11,
  unspecified_error = 0x80,
  malformed_packet = 0x81,
  protocol_error = 0x82,
  implementation_specific_error = 0x83,
  unsupported_protocol_version = 0x84,
  client_identifier_not_valid = 0x85,
  bad_user_name_or_password = 0x86,
  not_authorized = 0x87,
  server_unavailable = 0x88,
  server_busy = 0x89,
  server_shutting_down = 0x8b,
  bad_authentication_method = 0x8c,
  keep_alive_timeout = 0x8d,
  session_taken_over = 0x8e,
  topic_filter_invalid = 0x8f,
  topic_name_invalid = 0x90,
  packet_identifier_in_use = 0x91,
  packet_identifier_not_found = 0x92,
  receive_maximum_exceeded = 0x93,
  topic_alias_invalid = 0x94,
  packet_too_large = 0x95,
  message_rate_too_high = 0x96,
  quota_exceeded = 0x97,
  administrative_action = 0x98,
  payload_format_invalid = 0x99,
};

constexpr bool is_failure(Reason reason) {
  return reason >= Reason::unspecified_error;
}

// What is wrong with a packet. A *malformed* one cannot be parsed by the standard's rules. One with a
// *protocol error* can, but says what is not allowed.
struct Fault {
  Reason reason;
  std::string_view text;  // Static, for the Reason String and the log.
};

// Empty if all is well.
using MaybeFault = std::optional<Fault>;

constexpr Fault malformed(std::string_view text) {
  return {Reason::malformed_packet, text};
}
constexpr Fault protocol_error(std::string_view text) {
  return {Reason::protocol_error, text};
}

inline constexpr uint32_t kMaxVarint = 268'435'455;
inline constexpr size_t kMaxFixedHeaderBytes = 5;
inline constexpr uint32_t kMaxPacketBytes = kMaxVarint + kMaxFixedHeaderBytes;
// As a Session Expiry Interval.
inline constexpr uint32_t kNeverExpires = UINT32_MAX;

// The broker's own limits.
inline constexpr size_t kMaxConnectBytes = 128 * kKiB;
inline constexpr size_t kMaxClientIdentifierBytes = 256;
inline constexpr uint16_t kMaxTopicAliases = 16;

// The size of a Variable Byte Integer (1.5.5).
constexpr size_t varint_bytes(size_t value) {
  return value < (1U << 7) ? 1 : value < (1U << 14) ? 2 : value < (1U << 21) ? 3 : 4;
}

// `value` is at most kMaxVarint. Returns the position after what it wrote.
inline char* store_varint(char* to, size_t value) {
  for (; value >= 0x80; value >>= 7) *to++ = static_cast<char>(value | 0x80);
  *to++ = static_cast<char>(value);
  return to;
}

struct FixedHeader {
  PacketType type = PacketType::reserved;
  uint8_t flags = 0;
  uint8_t header_bytes = 0;
  // A Remaining Length that does not end within four bytes reads as more than kMaxVarint.
  uint32_t body_bytes = 0;

  size_t packet_bytes() const { return size_t{header_bytes} + body_bytes; }
};

// The header at the start of `stream`, or nothing until all of it has arrived. Give it to check_header()
// next.
inline std::optional<FixedHeader> read_fixed_header(std::string_view stream) {
  uint32_t body_bytes = 0;
  for (size_t at = 1; at < stream.size(); ++at) {
    const auto byte = static_cast<uint8_t>(stream[at]);
    body_bytes |= uint32_t{byte & 0x7fU} << (7 * (at - 1));
    if (byte >= 0x80 && at + 1 < kMaxFixedHeaderBytes) continue;
    const auto first = static_cast<uint8_t>(stream[0]);
    return FixedHeader{static_cast<PacketType>(first >> 4), static_cast<uint8_t>(first & 0x0f),
                       static_cast<uint8_t>(at + 1), byte >= 0x80 ? kMaxVarint + 1 : body_bytes};
  }
  return std::nullopt;
}

// 3.1.1 lets a client pad the length, and 5.0 does not (1.5.5).
inline MaybeFault check_remaining_length(Version version, const FixedHeader& header) {
  if (header.body_bytes > kMaxVarint) return malformed("the Remaining Length has more than four bytes");
  if (version == Version::v5 && header.header_bytes != 1 + varint_bytes(header.body_bytes)) {
    return malformed("the Remaining Length is longer than its value needs");
  }
  return std::nullopt;
}

// The flags of every packet but PUBLISH are fixed (2.1.3).
constexpr uint8_t fixed_flags(PacketType type) {
  using enum PacketType;
  return type == pubrel || type == subscribe || type == unsubscribe ? 0x02 : 0x00;
}

// Returns where the body starts.
inline char* write_fixed_header(char* at, PacketType type, uint8_t flags, size_t body_bytes) {
  *at = static_cast<char>(static_cast<uint8_t>(type) << 4 | flags);
  return store_varint(at + 1, body_bytes);
}

constexpr size_t packet_bytes_for(size_t body_bytes) {
  return 1 + varint_bytes(body_bytes) + body_bytes;
}

namespace publish_flag {
inline constexpr uint8_t kRetain = 0x01;
inline constexpr uint8_t kQosMask = 0x06;
inline constexpr int kQosShift = 1;
inline constexpr uint8_t kDuplicate = 0x08;
}  // namespace publish_flag

}  // namespace pssp::mqtt
