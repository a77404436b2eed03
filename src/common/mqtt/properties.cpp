#include "common/mqtt/properties.h"

#include <algorithm>

namespace pssp::mqtt {
namespace {

// Nothing if it is cut short, too long, or longer than its value needs (1.5.5).
std::optional<uint32_t> read_shortest_varint(ByteReader& reader) {
  const size_t before = reader.rest().size();
  const uint64_t value = reader.read_varint();
  if (!reader.ok() || value > kMaxVarint || before - reader.rest().size() != varint_bytes(value)) {
    return std::nullopt;
  }
  return static_cast<uint32_t>(value);
}

MaybeFault check_value(const Property& property) {
  using enum PropertyId;
  switch (property.id) {
    case payload_format:
    case request_problem_information:
    case request_response_information:
      if (property.number > 1) return protocol_error("a property that is 0 or 1 has another value");
      break;
    case subscription_identifier:
      if (property.number > kMaxVarint) return malformed("the Subscription Identifier is badly encoded");
      [[fallthrough]];
    case receive_maximum:
    case maximum_packet_size:
      if (property.number == 0) {
        return protocol_error(
            "Subscription Identifier, Receive Maximum and Maximum Packet Size may not be 0");
      }
      break;
    case topic_alias:
      if (property.number == 0 || property.number > kMaxTopicAliases) {
        return Fault{Reason::topic_alias_invalid, "a Topic Alias is 1 to 16"};
      }
      break;
    case response_topic:
      if (property.bytes.empty() || has_wildcard(property.bytes)) {
        return protocol_error("a Response Topic may not be empty, or hold + or #");
      }
      break;
    default:
      break;
  }
  return std::nullopt;
}

}  // namespace

Property read_property(ByteReader& reader) {
  using enum PropertyId;
  Property property{.id = static_cast<PropertyId>(reader.read<uint8_t>())};
  switch (property.id) {
    case payload_format:
    case request_problem_information:
    case request_response_information:
      property.number = reader.read<uint8_t>();
      break;
    case receive_maximum:
    case topic_alias_maximum:
    case topic_alias:
      property.number = reader.read<uint16_t>();
      break;
    case message_expiry:
    case session_expiry:
    case will_delay:
    case maximum_packet_size:
      property.number = reader.read<uint32_t>();
      break;
    case subscription_identifier:
      property.number = read_shortest_varint(reader).value_or(kMaxVarint + 1);
      break;
    case user_property:
      property.name = reader.take_sized<uint16_t>();
      [[fallthrough]];
    default:
      property.bytes = reader.take_sized<uint16_t>();
  }
  return property;
}

PropertyReader::PropertyReader(ByteReader& packet, PropertySet allowed) : allowed_(allowed) {
  const std::optional<uint32_t> length = read_shortest_varint(packet);
  encoded_ = packet.take(length.value_or(0));
  rest_ = ByteReader(encoded_);
  if (!length || !packet.ok()) fault_ = malformed("the Property Length is missing or wrong");
}

std::optional<Property> PropertyReader::next() {
  if (fault_ || rest_.at_end()) return std::nullopt;
  const Property property = read_property(rest_);
  fault_ = check(property);
  if (fault_) return std::nullopt;
  seen_.add(property.id);
  return property;
}

MaybeFault PropertyReader::check(const Property& property) const {
  using enum PropertyId;
  if (!allowed_.contains(property.id)) return malformed("a property is unknown, or not for this packet");
  if (!rest_.ok()) return malformed("a property is cut short");
  const bool is_binary = property.id == correlation_data || property.id == authentication_data;
  if (!is_binary && !(is_valid_string(property.name) && is_valid_string(property.bytes))) {
    return malformed("a property's text is not UTF-8, or holds U+0000");
  }
  if (property.id != user_property && seen_.contains(property.id)) {
    return protocol_error("only a User Property may appear twice");
  }
  return check_value(property);
}

void note_message_property(const Property& property, std::string_view all, MessageProperties& out) {
  if (property.id == PropertyId::message_expiry) {
    out.expiry_seconds = std::max<uint32_t>(property.number, 1);
  } else {
    out.for_headers = all;
  }
}

}  // namespace pssp::mqtt
