#include "cli/message_output.h"

#include "common/base/encoding.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

json::Object message_to_json(const Message& message) {
  json::Object object{{"topic", message.topic}, {"qos", message.qos}};
  if (message.qos == 1) {
    const auto stored = std::chrono::floor<std::chrono::milliseconds>(message.stored_at.time_since_epoch());
    object.set("offset", message.offset).set("sequence", message.sequence).set("storedAt", stored.count());
    object.set("attempt", message.attempt).set("redelivered", message.redelivered);
  }
  if (message.retained) object.set("retained", true);
  object.set("headers", headers_to_json(message.headers));
  if (is_valid_utf8(message.payload)) {
    object.set("payload", message.payload);
  } else {
    object.set("payloadBase64", to_base64(message.payload));
  }
  return object;
}

}  // namespace

json::Object headers_to_json(const Headers& headers) {
  json::Object object;
  for (const auto& [name, bytes] : headers) {
    json::Value value = bytes;
    if (!is_valid_utf8(bytes)) value = json::Object{{"base64", to_base64(bytes)}};
    if (const json::Value* earlier = object.find(name)) {
      json::Array values = earlier->if_array() != nullptr ? *earlier->if_array() : json::Array(1, *earlier);
      values.push_back(std::move(value));
      value = std::move(values);
    }
    object.set(name, std::move(value));
  }
  return object;
}

std::string format_message(const Message& message, std::string_view format) {
  if (format == "raw") return message.payload;
  if (format == "json") return message_to_json(message).dump() + '\n';
  return concat(printable(message.topic, SIZE_MAX), ' ', printable(message.payload, SIZE_MAX), '\n');
}

}  // namespace pssp::cli
