#pragma once

#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/mqtt/protocol.h"

// Translates between a message's MQTT 5 properties and its PSSP headers (wire::Content::headers).
namespace pssp::mqtt {

// The headers that stand for a property other than a User Property.
namespace header {
inline constexpr std::string_view kContentType = "mqtt-content-type";
inline constexpr std::string_view kResponseTopic = "mqtt-response-topic";
inline constexpr std::string_view kCorrelationData = "mqtt-correlation-data";  // In base64url.
inline constexpr std::string_view kPayloadFormat = "mqtt-payload-format";      // "0" or "1".
}  // namespace header

// `properties` is a MessageProperties::for_headers, and `headers` is empty. A fault refuses this message
// alone
// (`implementation_specific_error`): a User Property has a reserved name, or the headers would be too large.
[[nodiscard]] MaybeFault append_headers(ByteBuffer& headers, std::string_view properties);

// Appends what PublishHead::properties takes. A header that a client might refuse as a property is left out.
void append_properties(ByteBuffer& properties, std::string_view headers);

}  // namespace pssp::mqtt
