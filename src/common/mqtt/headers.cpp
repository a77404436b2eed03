#include "common/mqtt/headers.h"

#include <array>

#include "common/base/encoding.h"
#include "common/mqtt/properties.h"
#include "common/wire/frame.h"

namespace pssp::mqtt {
namespace {

struct NamedProperty {
  std::string_view header;
  PropertyId id;
};

constexpr std::array<NamedProperty, 4> kNamedProperties = {{
    {header::kContentType, PropertyId::content_type},
    {header::kResponseTopic, PropertyId::response_topic},
    {header::kCorrelationData, PropertyId::correlation_data},
    {header::kPayloadFormat, PropertyId::payload_format},
}};

constexpr Fault kHeadersTooLarge = {
    Reason::implementation_specific_error,
    "a message's properties may take 8 KiB, and a User Property's name 255 bytes"};

PropertyId property_for(std::string_view header_name) {
  for (const NamedProperty& named : kNamedProperties) {
    if (named.header == header_name) return named.id;
  }
  return PropertyId::user_property;
}

MaybeFault append_within_limits(ByteBuffer& headers, std::string_view name, std::string_view value) {
  if (name.size() > UINT8_MAX || value.size() > wire::kMaxHeadersBytes) return kHeadersTooLarge;
  wire::append_header(headers, name, value);
  if (headers.size() > wire::kMaxHeadersBytes) return kHeadersTooLarge;
  return std::nullopt;
}

MaybeFault append_as_header(ByteBuffer& headers, const Property& property) {
  switch (property.id) {
    case PropertyId::user_property:
      if (property.name.starts_with(wire::kReservedHeaderPrefix) ||
          property_for(property.name) != PropertyId::user_property) {
        return Fault{
            Reason::implementation_specific_error,
            "a User Property may not be named pssp-..., or like a header that stands for a property"};
      }
      return append_within_limits(headers, property.name, property.bytes);
    case PropertyId::content_type:
      return append_within_limits(headers, header::kContentType, property.bytes);
    case PropertyId::response_topic:
      return append_within_limits(headers, header::kResponseTopic, property.bytes);
    case PropertyId::correlation_data:
      return append_within_limits(headers, header::kCorrelationData, to_base64url(property.bytes));
    case PropertyId::payload_format:
      return append_within_limits(headers, header::kPayloadFormat, property.number == 0 ? "0" : "1");
    default:
      return std::nullopt;
  }
}

// Returns false if the header is left out.
bool append_as_property(ByteBuffer& out, PropertyId id, std::string_view name, std::string_view value) {
  if (!is_clean_string(name) || !is_clean_string(value)) return false;
  if (id == PropertyId::user_property) {
    append_bytes_property(out, id, name);
    out.append_sized<uint16_t>(value);
  } else if (id == PropertyId::payload_format) {
    if (value != "0" && value != "1") return false;
    append_number_property<uint8_t>(out, id, value == "1");
  } else if (id == PropertyId::correlation_data) {
    const std::optional<std::string> data = from_base64url(value);
    if (!data) return false;
    append_bytes_property(out, id, *data);
  } else {
    if (id == PropertyId::response_topic && (value.empty() || has_wildcard(value))) return false;
    append_bytes_property(out, id, value);
  }
  return true;
}

}  // namespace

MaybeFault append_headers(ByteBuffer& headers, std::string_view properties) {
  for (ByteReader reader(properties); !reader.at_end();) {
    if (const MaybeFault fault = append_as_header(headers, read_property(reader))) return fault;
  }
  return std::nullopt;
}

void append_properties(ByteBuffer& properties, std::string_view headers) {
  PropertySet written{};
  wire::for_each_header(headers, [&](std::string_view name, std::string_view value) {
    const PropertyId id = property_for(name);
    if (id != PropertyId::user_property && written.contains(id)) return;
    if (append_as_property(properties, id, name, value)) written.add(id);
  });
}

}  // namespace pssp::mqtt
