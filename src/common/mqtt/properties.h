#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/mqtt/packets.h"

// The properties of MQTT 5 (2.2.2), for the other files of the codec.
namespace pssp::mqtt {

enum class PropertyId : uint8_t {
  payload_format = 0x01,
  message_expiry = 0x02,
  content_type = 0x03,
  response_topic = 0x08,
  correlation_data = 0x09,
  subscription_identifier = 0x0b,
  session_expiry = 0x11,
  assigned_client_identifier = 0x12,
  authentication_method = 0x15,
  authentication_data = 0x16,
  request_problem_information = 0x17,
  will_delay = 0x18,
  request_response_information = 0x19,
  server_reference = 0x1c,
  reason_string = 0x1f,
  receive_maximum = 0x21,
  topic_alias_maximum = 0x22,
  topic_alias = 0x23,
  user_property = 0x26,
  maximum_packet_size = 0x27,
};

class PropertySet {
 public:
  constexpr PropertySet(std::initializer_list<PropertyId> ids) {
    for (const PropertyId id : ids) add(id);
  }

  constexpr void add(PropertyId id) { bits_ |= uint64_t{1} << static_cast<uint8_t>(id); }
  // `id` may be any byte.
  constexpr bool contains(PropertyId id) const {
    return static_cast<uint8_t>(id) < 64 && (bits_ >> static_cast<uint8_t>(id) & 1) != 0;
  }

 private:
  uint64_t bits_ = 0;
};

struct Property {
  PropertyId id;
  uint32_t number = 0;     // The value, if it is an integer.
  std::string_view bytes;  // The value, if it is a string or binary data.
  std::string_view name;   // Of a User Property.
};

// Reads the next property, and checks no more than its lengths: `reader.ok()` tells.
Property read_property(ByteReader& reader);

// Yields the properties of one packet, each checked by the rules that hold wherever it appears.
class PropertyReader {
 public:
  // Takes the Property Length and the properties from `packet`.
  PropertyReader(ByteReader& packet, PropertySet allowed);

  // Nothing at the end, or at a fault.
  std::optional<Property> next();
  const MaybeFault& fault() const { return fault_; }
  // All of them, without their length.
  std::string_view encoded() const { return encoded_; }

 private:
  MaybeFault check(const Property& property) const;

  std::string_view encoded_;
  ByteReader rest_{{}};
  PropertySet allowed_;
  PropertySet seen_{};
  MaybeFault fault_;
};

// Notes a property that a PUBLISH and a will have in common. `all` is PropertyReader::encoded().
void note_message_property(const Property& property, std::string_view all, MessageProperties& out);

// `T` is the width that the standard gives this property.
template <std::unsigned_integral T>
void append_number_property(ByteBuffer& out, PropertyId id, T value) {
  out.append_be(static_cast<uint8_t>(id));
  out.append_be(value);
}

// A string or binary data, of at most 65,535 bytes.
inline void append_bytes_property(ByteBuffer& out, PropertyId id, std::string_view value) {
  out.append_be(static_cast<uint8_t>(id));
  out.append_sized<uint16_t>(value);
}

}  // namespace pssp::mqtt
