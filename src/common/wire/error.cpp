#include "common/wire/error.h"

namespace pssp::wire {
namespace {

std::optional<uint64_t> retry_after_ms_for(std::string_view name) {
  using namespace code;
  if (name == kKeepaliveTimeout || name == kPermissionsChanged) return 100;
  if (name == kStorageFull || name == kServerBusy || name == kShuttingDown || name == kRequestTimeout ||
      name == kAuthenticationTimeout || name == kClosedByOperator) {
    return 1000;
  }
  if (name == kStorageFailed) return 5000;
  return std::nullopt;
}

}  // namespace

Error make_error(std::string_view code, std::string message) {
  return {
      .code = std::string(code), .message = std::move(message), .retry_after_ms = retry_after_ms_for(code)};
}

json::Object Error::to_json() const {
  json::Object body{{"code", code}, {"message", message}};
  body.set_if("retryAfterMs", retry_after_ms).set_if("subscriptionId", subscription_id);
  body.set_if("publishId", publish_id).set_if("topic", topic);
  return body;
}

Error Error::from_json(const json::Object& body) {
  return {.code = body.string("code"),
          .message = body.string("message"),
          .retry_after_ms = body.optional_integer("retryAfterMs"),
          .subscription_id = body.optional_integer("subscriptionId"),
          .publish_id = body.optional_integer("publishId"),
          .topic = body.optional_string("topic")};
}

}  // namespace pssp::wire
