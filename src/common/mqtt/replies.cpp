#include "common/mqtt/replies.h"

#include <algorithm>
#include <array>

#include "common/mqtt/properties.h"

namespace pssp::mqtt {
namespace {

// A Reason String is for people, and is not worth a larger packet than this.
constexpr size_t kMaxReasonStringBytes = kKiB;
constexpr size_t kBytesPropertyOverhead = 3;

char* put(char* at, std::string_view bytes) {
  return std::ranges::copy(bytes, at).out;
}

// A reply is `before`, then in 5.0 properties, then `after`.
struct Reply {
  PacketType type;
  std::string_view before;
  std::string_view after;

  size_t body_bytes(Version version, size_t property_bytes) const {
    const size_t properties = version == Version::v5 ? varint_bytes(property_bytes) + property_bytes : 0;
    return before.size() + properties + after.size();
  }

  bool fits(const Recipient& to, size_t property_bytes) const {
    return packet_bytes_for(body_bytes(to.version, property_bytes)) <= to.max_packet_bytes;
  }

  bool append(ByteBuffer& out, const Recipient& to, std::string_view properties) const {
    if (!fits(to, properties.size())) return false;
    const size_t body = body_bytes(to.version, properties.size());
    char* at =
        put(write_fixed_header(out.extend(packet_bytes_for(body)), type, fixed_flags(type), body), before);
    if (to.version == Version::v5) at = put(store_varint(at, properties.size()), properties);
    put(at, after);
    return true;
  }

  bool append_with_text(ByteBuffer& out, const Recipient& to, std::string_view text) const {
    // Request Problem Information does not govern these two (3.1.2.11.7).
    const bool is_wanted =
        to.wants_problem_information || type == PacketType::connack || type == PacketType::disconnect;
    ByteBuffer properties;
    if (is_wanted && !text.empty() && text.size() <= kMaxReasonStringBytes && is_clean_string(text) &&
        fits(to, kBytesPropertyOverhead + text.size())) {
      append_bytes_property(properties, PropertyId::reason_string, text);
    }
    return append(out, to, properties.view());
  }
};

std::array<uint8_t, 2> two_bytes(uint16_t value) {
  return {static_cast<uint8_t>(value >> 8), static_cast<uint8_t>(value)};
}

// Table 3.1 of 3.1.1.
std::optional<uint8_t> connect_return_code(Reason reason) {
  switch (reason) {
    case Reason::unsupported_protocol_version:
      return 1;
    case Reason::client_identifier_not_valid:
      return 2;
    case Reason::server_unavailable:
    case Reason::server_busy:
    case Reason::quota_exceeded:
      return 3;
    case Reason::bad_user_name_or_password:
      return 4;
    case Reason::not_authorized:
    case Reason::topic_name_invalid:
      return 5;
    default:
      return std::nullopt;
  }
}

size_t publish_property_bytes(const PublishHead& head) {
  return head.properties.size() + (head.expiry_seconds ? 1 + sizeof(uint32_t) : 0) +
         (head.subscription_identifier != 0 ? 1 + varint_bytes(head.subscription_identifier) : 0);
}

size_t publish_body_bytes(Version version, const PublishHead& head) {
  const size_t bytes = 2 + head.topic.size() + (head.qos > 0 ? 2 : 0) + head.payload_bytes;
  if (version != Version::v5) return bytes;
  const size_t properties = publish_property_bytes(head);
  return bytes + varint_bytes(properties) + properties;
}

}  // namespace

bool append_connack(ByteBuffer& out, const Recipient& to, const Welcome& welcome) {
  using enum PropertyId;
  ByteBuffer properties;
  append_number_property(properties, receive_maximum, welcome.receive_maximum);
  append_number_property(properties, maximum_packet_size, welcome.max_packet_bytes);
  append_number_property(properties, topic_alias_maximum, kMaxTopicAliases);
  if (welcome.session_expiry_seconds) {
    append_number_property(properties, session_expiry, *welcome.session_expiry_seconds);
  }
  if (!welcome.assigned_client_identifier.empty()) {
    append_bytes_property(properties, assigned_client_identifier, welcome.assigned_client_identifier);
  }
  const std::array<uint8_t, 2> head = {welcome.session_present, 0};
  return Reply{PacketType::connack, as_view(head)}.append(out, to, properties.view());
}

void append_connack(ByteBuffer& out, const Recipient& to, Reason reason, std::string_view text) {
  const std::optional<uint8_t> code =
      to.version == Version::v5 ? static_cast<uint8_t>(reason) : connect_return_code(reason);
  if (code) Reply{PacketType::connack, as_view(two_bytes(*code))}.append_with_text(out, to, text);
}

void append_ack(ByteBuffer& out, const Recipient& to, PacketType type, uint16_t packet_id, Reason reason,
                std::string_view text) {
  if (reason == Reason::success || to.version != Version::v5) {
    store_be(write_fixed_header(out.extend(4), type, fixed_flags(type), sizeof packet_id), packet_id);
    return;
  }
  const auto [high, low] = two_bytes(packet_id);
  const std::array<uint8_t, 3> head = {high, low, static_cast<uint8_t>(reason)};
  Reply{type, as_view(head)}.append_with_text(out, to, text);
}

bool append_suback(ByteBuffer& out, const Recipient& to, uint16_t packet_id, std::span<const Reason> reasons,
                   std::string_view text) {
  ByteBuffer codes;
  for (const Reason reason : reasons) {
    const bool has_no_code = to.version != Version::v5 && is_failure(reason);
    codes.append_be(static_cast<uint8_t>(has_no_code ? Reason::unspecified_error : reason));
  }
  return Reply{PacketType::suback, as_view(two_bytes(packet_id)), codes.view()}.append_with_text(out, to,
                                                                                                 text);
}

bool append_unsuback(ByteBuffer& out, const Recipient& to, uint16_t packet_id,
                     std::span<const Reason> reasons, std::string_view text) {
  const std::string_view codes(reinterpret_cast<const char*>(reasons.data()),
                               to.version == Version::v5 ? reasons.size() : 0);
  return Reply{PacketType::unsuback, as_view(two_bytes(packet_id)), codes}.append_with_text(out, to, text);
}

void append_pingresp(ByteBuffer& out) {
  write_fixed_header(out.extend(packet_bytes_for(0)), PacketType::pingresp, 0, 0);
}

void append_disconnect(ByteBuffer& out, const Recipient& to, Reason reason, std::string_view text) {
  const std::array<uint8_t, 1> head = {static_cast<uint8_t>(reason)};
  if (to.version == Version::v5) Reply{PacketType::disconnect, as_view(head)}.append_with_text(out, to, text);
}

size_t publish_bytes(Version version, const PublishHead& head) {
  return packet_bytes_for(publish_body_bytes(version, head));
}

void append_publish_head(ByteBuffer& out, Version version, const PublishHead& head) {
  const size_t body_bytes = publish_body_bytes(version, head);
  const uint8_t flags = head.qos << publish_flag::kQosShift | (head.retain ? publish_flag::kRetain : 0) |
                        (head.duplicate && head.qos > 0 ? publish_flag::kDuplicate : 0);
  char* at = out.extend(packet_bytes_for(body_bytes) - head.payload_bytes);
  at = write_fixed_header(at, PacketType::publish, flags, body_bytes);
  at = put(store_be(at, static_cast<uint16_t>(head.topic.size())), head.topic);
  if (head.qos > 0) at = store_be(at, head.packet_id);
  if (version != Version::v5) return;
  at = store_varint(at, publish_property_bytes(head));
  if (head.expiry_seconds) {
    at = store_be(store_be(at, static_cast<uint8_t>(PropertyId::message_expiry)), *head.expiry_seconds);
  }
  if (head.subscription_identifier != 0) {
    at = store_be(at, static_cast<uint8_t>(PropertyId::subscription_identifier));
    at = store_varint(at, head.subscription_identifier);
  }
  put(at, head.properties);
}

}  // namespace pssp::mqtt
