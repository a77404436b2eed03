#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/base/json.h"
#include "common/wire/error.h"

// Frames and their binary bodies (docs/protocol.md). Parsed values are views into the bytes they came from.
namespace pssp::wire {

enum class FrameType : uint8_t {
  connect = 0x01,
  connack = 0x02,
  error = 0x03,
  ping = 0x04,
  pong = 0x05,
  disconnect = 0x06,
  ready = 0x07,
  paused = 0x08,  // A sign of life from a broker that is not reading the socket for now.
  publish = 0x10,
  puback = 0x11,
  subscribe = 0x20,
  suback = 0x21,
  unsubscribe = 0x22,
  unsuback = 0x23,
  message = 0x24,
  msgack = 0x25,
  msgnack = 0x26,
  msgwait = 0x27,
  gap = 0x28,
  end = 0x29,  // The end of a subscription's retained values, or of what `until` asked for.
  request = 0x30,
  response = 0x31,
};

namespace flag {
inline constexpr uint8_t kQos1 = 0x01;          // PUBLISH, MESSAGE
inline constexpr uint8_t kHeaders = 0x02;       // PUBLISH, MESSAGE
inline constexpr uint8_t kExpiry = 0x04;        // PUBLISH
inline constexpr uint8_t kRedelivered = 0x08;   // MESSAGE
inline constexpr uint8_t kRetained = 0x10;      // PUBLISH, MESSAGE
inline constexpr uint8_t kFatal = 0x01;         // ERROR
inline constexpr uint8_t kNotAttempted = 0x01;  // MSGNACK
}  // namespace flag

// The names in CONNACK's `features`. A client uses an addition only if the broker has named it.
namespace feature {
inline constexpr std::string_view kRetained = "retained";
inline constexpr std::string_view kNackReason = "nackReason";
inline constexpr std::string_view kTemporary = "temporary";
inline constexpr std::string_view kUntil = "until";
inline constexpr std::array kAll = {kRetained, kNackReason, kTemporary, kUntil};
}  // namespace feature

inline constexpr size_t kFrameHeaderBytes = 6;
inline constexpr size_t kMaxConnectBytes = 4 * kKiB;
inline constexpr size_t kMaxControlFrameBytes = 64 * kKiB;
inline constexpr size_t kMaxPingBytes = 8;
inline constexpr size_t kMaxHeadersBytes = 8 * kKiB;
inline constexpr size_t kMaxPublishOverheadBytes = 8720;
inline constexpr uint64_t kMaxPublishId = json::kMaxInteger;
inline constexpr uint32_t kMaxNackDelayMs = 3'600'000;
inline constexpr size_t kMaxNackReasonBytes = 256;
inline constexpr std::string_view kReservedHeaderPrefix = "pssp-";

struct FrameHeader {
  uint32_t body_bytes;
  FrameType type;
  uint8_t flags;
};

// `bytes` has at least kFrameHeaderBytes.
inline FrameHeader read_frame_header(const char* bytes) {
  return {load_be<uint32_t>(bytes), static_cast<FrameType>(bytes[4]), static_cast<uint8_t>(bytes[5])};
}

// Returns where the body starts.
inline char* write_frame_header(char* at, FrameType type, uint8_t flags, size_t body_bytes) {
  at = store_be(at, static_cast<uint32_t>(body_bytes));
  return store_be(store_be(at, static_cast<uint8_t>(type)), flags);
}

// Appends a frame whose body the caller writes at the position returned.
inline char* begin_frame(ByteBuffer& out, FrameType type, uint8_t flags, size_t body_bytes) {
  return write_frame_header(out.extend(kFrameHeaderBytes + body_bytes), type, flags, body_bytes);
}

void append_frame(ByteBuffer& out, FrameType type, std::string_view body = {}, uint8_t flags = 0);
void append_json_frame(ByteBuffer& out, FrameType type, const json::Object& body);

enum class Severity { non_fatal, fatal };
void append_error(ByteBuffer& out, const Error& error, Severity severity);

// What PUBLISH and MESSAGE have in common, and what the log stores, so it is passed on without re-encoding.
struct Content {
  std::string_view encoded;  // u16 n, topic, [u16 m, headers], payload
  std::string_view topic;
  std::string_view headers;
  std::string_view payload;
  bool has_headers = false;
};

// Checks the lengths, but neither the topic nor the inside of the headers.
inline std::optional<Content> parse_content(std::string_view encoded, bool has_headers) {
  ByteReader reader(encoded);
  const std::string_view topic = reader.take_sized<uint16_t>();
  const std::string_view headers = has_headers ? reader.take_sized<uint16_t>() : std::string_view();
  if (!reader.ok()) return std::nullopt;
  return std::optional<Content>(std::in_place, encoded, topic, headers, reader.rest(), has_headers);
}

// The parts of encoded content that has been checked already.
inline Content split_content(std::string_view encoded, bool has_headers) {
  ByteReader reader(encoded);
  const std::string_view topic = reader.take_sized<uint16_t>();
  const std::string_view headers = has_headers ? reader.take_sized<uint16_t>() : std::string_view();
  return {encoded, topic, headers, reader.rest(), has_headers};
}

// The topic of encoded content that has been checked already.
inline std::string_view topic_of(std::string_view content) {
  return ByteReader(content).take_sized<uint16_t>();
}

// Empty `headers` are left out.
void append_content(ByteBuffer& out, std::string_view topic, std::string_view headers,
                    std::string_view payload);

// `name` has at most 255 bytes and `value` at most 65,535.
void append_header(ByteBuffer& headers, std::string_view name, std::string_view value);

// Calls visit(name, value) for each header. False if they are malformed.
template <typename Visitor>
bool for_each_header(std::string_view headers, Visitor visit) {
  for (ByteReader reader(headers); !reader.at_end();) {
    const std::string_view name = reader.take_sized<uint8_t>();
    const std::string_view value = reader.take_sized<uint16_t>();
    if (!reader.ok()) return false;
    visit(name, value);
  }
  return true;
}

struct Publish {
  uint64_t publish_id = 0;      // 0 for QoS 0.
  uint32_t expiry_seconds = 0;  // 0 for none.
  Content content;
  bool has_reserved_header = false;
  bool retain = false;
};

// Returns nothing for whatever is a protocol_error. The topic and the payload's size are the caller's to
// judge.
inline std::optional<Publish> parse_publish(uint8_t flags, std::string_view body) {
  const bool qos1 = (flags & flag::kQos1) != 0;
  constexpr uint8_t kAtEitherQos = flag::kHeaders | flag::kRetained;
  if ((flags & ~(qos1 ? kAtEitherQos | flag::kQos1 | flag::kExpiry : kAtEitherQos)) != 0) return std::nullopt;
  // The fields stay in locals to the end: filling a struct and copying it costs several times the parsing.
  ByteReader reader(body);
  const uint64_t publish_id = qos1 ? reader.read<uint64_t>() : 0;
  if (qos1 && (publish_id == 0 || publish_id > kMaxPublishId)) return std::nullopt;
  const bool expires = (flags & flag::kExpiry) != 0;
  const uint32_t expiry_seconds = expires ? reader.read<uint32_t>() : 0;
  if (expires && expiry_seconds == 0) return std::nullopt;
  const std::string_view encoded = reader.rest();
  const std::string_view topic = reader.take_sized<uint16_t>();
  const bool has_headers = (flags & flag::kHeaders) != 0;
  const std::string_view headers = has_headers ? reader.take_sized<uint16_t>() : std::string_view();
  bool has_reserved_header = false;
  const auto check_name = [&](std::string_view name, std::string_view) {
    has_reserved_header |= name.starts_with(kReservedHeaderPrefix);
  };
  if (!reader.ok() || headers.size() > kMaxHeadersBytes || !for_each_header(headers, check_name)) {
    return std::nullopt;
  }
  return std::optional<Publish>(std::in_place, publish_id, expiry_seconds,
                                Content{encoded, topic, headers, reader.rest(), has_headers},
                                has_reserved_header, (flags & flag::kRetained) != 0);
}

// Appends a PUBLISH, which is at QoS 0 if `publish_id` is 0.
void append_publish(ByteBuffer& out, uint64_t publish_id, uint32_t expiry_seconds, std::string_view topic,
                    std::string_view headers, std::string_view payload, bool retain = false);

// The members that a MESSAGE has at QoS 1, and its flags.
struct DeliveryStamp {
  uint64_t delivery_id = 0;  // 0 for QoS 0.
  uint64_t offset = 0;
  uint64_t sequence = 0;
  uint64_t stored_unix_us = 0;
  uint16_t attempt = 0;
  bool redelivered = false;
  bool retained = false;  // One of the current values that a subscription starts with, at either QoS.
};

inline constexpr size_t kDeliveryStampBytes = 34;

// Appends a MESSAGE up to its content, which must follow it in the stream.
inline void append_message_head(ByteBuffer& out, uint32_t subscription_id, const DeliveryStamp& stamp,
                                size_t content_bytes, bool has_headers) {
  const bool qos1 = stamp.delivery_id != 0;
  const uint8_t flags = (qos1 ? flag::kQos1 : 0) | (has_headers ? flag::kHeaders : 0) |
                        (stamp.redelivered ? flag::kRedelivered : 0) | (stamp.retained ? flag::kRetained : 0);
  const size_t head_bytes = sizeof subscription_id + (qos1 ? kDeliveryStampBytes : 0);
  char* at = out.extend(kFrameHeaderBytes + head_bytes);
  at = store_be(write_frame_header(at, FrameType::message, flags, head_bytes + content_bytes),
                subscription_id);
  if (qos1) {
    for (const uint64_t field : {stamp.delivery_id, stamp.offset, stamp.sequence, stamp.stored_unix_us}) {
      at = store_be(at, field);
    }
    store_be(at, stamp.attempt);
  }
}

// `content` is Content::encoded.
inline void append_message(ByteBuffer& out, uint32_t subscription_id, const DeliveryStamp& stamp,
                           std::string_view content, bool has_headers) {
  out.reserve(kFrameHeaderBytes + sizeof subscription_id + kDeliveryStampBytes + content.size());
  append_message_head(out, subscription_id, stamp, content.size(), has_headers);
  out.append(content);
}

struct Message {
  uint32_t subscription_id = 0;
  DeliveryStamp stamp;
  Content content;
};

inline std::optional<Message> parse_message(uint8_t flags, std::string_view body) {
  ByteReader reader(body);
  Message message{.subscription_id = reader.read<uint32_t>()};
  if ((flags & flag::kQos1) != 0) {
    message.stamp = {reader.read<uint64_t>(), reader.read<uint64_t>(), reader.read<uint64_t>(),
                     reader.read<uint64_t>(), reader.read<uint16_t>(), (flags & flag::kRedelivered) != 0};
  }
  message.stamp.retained = (flags & flag::kRetained) != 0;
  const std::optional<Content> content = parse_content(reader.rest(), (flags & flag::kHeaders) != 0);
  if (!content) return std::nullopt;
  message.content = *content;
  return message;
}

}  // namespace pssp::wire
