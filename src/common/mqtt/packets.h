#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/mqtt/protocol.h"
#include "common/mqtt/text.h"

// Parses the packets that a client sends. Results are views into `body`, and only SUBSCRIBE and UNSUBSCRIBE
// allocate. Pass a fresh `out`. A fault that a parser returns ends the connection.
namespace pssp::mqtt {

// For each packet after CONNECT, before its body is awaited. What passes is a PUBLISH, PUBACK, PUBREC,
// PUBREL, PUBCOMP, SUBSCRIBE, UNSUBSCRIBE, PINGREQ or DISCONNECT with valid flags, and a PINGREQ has no body.
// The packet's size is the caller's to judge.
[[nodiscard]] MaybeFault check_header(Version version, const FixedHeader& header);

// The properties of a PUBLISH or a will.
struct MessageProperties {
  // For append_headers() in headers.h. Empty if none of the properties becomes a header.
  std::string_view for_headers;
  // As PSSP's expirySeconds: 0 for none, and an interval of 0 reads as 1.
  uint32_t expiry_seconds = 0;
};

struct Publish {
  uint8_t qos = 0;
  bool retain = false;
  bool duplicate = false;
  uint16_t packet_id = 0;    // 0 at QoS 0.
  uint16_t topic_alias = 0;  // 0 for none, and at most kMaxTopicAliases.
  // Not checked, since a caller may know it already: see check_topic(). It is empty only with an alias.
  std::string_view topic;
  MessageProperties properties;
  std::string_view payload;
};

namespace detail {
// `out.payload` begins with the properties, and loses them.
MaybeFault take_publish_properties(Publish& out);
}  // namespace detail

// `flags` have passed check_header().
[[nodiscard]] inline MaybeFault parse_publish(Version version, uint8_t flags, std::string_view body,
                                              Publish& out) {
  ByteReader reader(body);
  out.qos = (flags & publish_flag::kQosMask) >> publish_flag::kQosShift;
  out.retain = (flags & publish_flag::kRetain) != 0;
  out.duplicate = (flags & publish_flag::kDuplicate) != 0;
  out.topic = reader.take_sized<uint16_t>();
  if (out.qos > 0) out.packet_id = reader.read<uint16_t>();
  if (!reader.ok()) return malformed("PUBLISH is cut short");
  if (out.qos > 0 && out.packet_id == 0) return protocol_error("a Packet Identifier may not be 0");
  out.payload = reader.rest();
  if (version == Version::v5) {
    if (out.payload.starts_with('\0')) {
      out.payload.remove_prefix(1);
    } else if (const MaybeFault fault = detail::take_publish_properties(out)) {
      return fault;
    }
  }
  if (out.topic.empty() && out.topic_alias == 0) return protocol_error("PUBLISH has no topic");
  return std::nullopt;
}

// PUBACK, PUBREC, PUBREL or PUBCOMP.
struct Ack {
  uint16_t packet_id = 0;
  Reason reason = Reason::success;
  std::string_view reason_string;
};

[[nodiscard]] MaybeFault parse_ack(Version version, PacketType type, std::string_view body, Ack& out);

enum class RetainHandling : uint8_t { send = 0, send_if_new = 1, do_not_send = 2 };

struct SubscriptionOptions {
  uint8_t qos = 0;
  bool no_local = false;  // Never set with "$share/", where it is a protocol error.
  bool retain_as_published = false;
  RetainHandling retain_handling = RetainHandling::send;

  bool operator==(const SubscriptionOptions&) const = default;
};

// One filter of a SUBSCRIBE or UNSUBSCRIBE.
struct FilterRequest {
  std::string_view text;  // As sent, with any "$share/group/".
  Filter parts;
  SubscriptionOptions options;  // Only in SUBSCRIBE.
  MaybeFault refusal;           // Set if it is beyond PSSP's limits, which fails this filter alone.
};

// A SUBSCRIBE or UNSUBSCRIBE with more filters is answered with `quota_exceeded`, and ends the connection.
inline constexpr size_t kMaxFiltersInPacket = 4096;

// SUBSCRIBE or UNSUBSCRIBE.
struct FilterList {
  uint16_t packet_id = 0;
  uint32_t subscription_identifier = 0;  // 0 for none.
  std::vector<FilterRequest> filters;    // At least one.
};

[[nodiscard]] MaybeFault parse_subscribe(Version version, std::string_view body, FilterList& out);
[[nodiscard]] MaybeFault parse_unsubscribe(Version version, std::string_view body, FilterList& out);

struct Disconnect {
  Reason reason = Reason::success;  // Any other keeps the will.
  std::optional<uint32_t> session_expiry_seconds;
  std::string_view reason_string;
};

[[nodiscard]] MaybeFault parse_disconnect(Version version, std::string_view body, Disconnect& out);

}  // namespace pssp::mqtt
