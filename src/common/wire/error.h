#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "common/base/json.h"

namespace pssp::wire {

namespace code {
// Only MQTT has it, where nothing may be sent again on the same connection.
inline constexpr std::string_view kAckTimeout = "ack_timeout";
inline constexpr std::string_view kAlreadyExists = "already_exists";
inline constexpr std::string_view kAuthenticationFailed = "authentication_failed";
inline constexpr std::string_view kAuthenticationTimeout = "authentication_timeout";
inline constexpr std::string_view kClosedByOperator = "closed_by_operator";
inline constexpr std::string_view kCredentialsChanged = "credentials_changed";
inline constexpr std::string_view kDeliveryNotAuthorized = "subscription_delivery_not_authorized";
inline constexpr std::string_view kFrameTooLarge = "frame_too_large";
inline constexpr std::string_view kInvalidFilter = "invalid_filter";
inline constexpr std::string_view kInvalidRequest = "invalid_request";
inline constexpr std::string_view kInvalidTopic = "invalid_topic";
inline constexpr std::string_view kKeepaliveTimeout = "keepalive_timeout";
inline constexpr std::string_view kLimitExceeded = "limit_exceeded";
inline constexpr std::string_view kManagementAuthenticationFailed = "management_authentication_failed";
inline constexpr std::string_view kManagementClockSkew = "management_clock_skew";
inline constexpr std::string_view kManagementNotAuthorized = "management_not_authorized";
inline constexpr std::string_view kNotFound = "not_found";
inline constexpr std::string_view kPermissionsChanged = "permissions_changed";
inline constexpr std::string_view kProducerTakenOver = "producer_taken_over";
inline constexpr std::string_view kProtocolError = "protocol_error";
inline constexpr std::string_view kPublishNotAuthorized = "publish_not_authorized";
inline constexpr std::string_view kRequestTimeout = "request_timeout";
inline constexpr std::string_view kServerBusy = "server_busy";
inline constexpr std::string_view kShuttingDown = "shutting_down";
inline constexpr std::string_view kStorageFailed = "storage_failed";
inline constexpr std::string_view kStorageFull = "storage_full";
inline constexpr std::string_view kSubscribeNotAuthorized = "subscribe_not_authorized";
inline constexpr std::string_view kSubscriptionTakenOver = "subscription_taken_over";
inline constexpr std::string_view kUnknownOperation = "unknown_operation";
}  // namespace code

// The body of an ERROR frame, or the `error` of a RESPONSE.
struct Error {
  std::string code;
  std::string message;
  std::optional<uint64_t> retry_after_ms;
  std::optional<uint64_t> subscription_id;
  std::optional<uint64_t> publish_id;
  std::optional<std::string> topic;

  json::Object to_json() const;
  // Throws json::Error.
  static Error from_json(const json::Object& body);
};

// Sets retry_after_ms for exactly the codes that are worth a retry.
Error make_error(std::string_view code, std::string message);

// A result, or the refusal that the client gets in its place.
template <typename T>
using OrError = std::variant<T, Error>;

// Returns what `read` returns. If it meets JSON of the wrong shape, that becomes an `invalid_request`.
template <typename T, typename Read>
OrError<T> read_or_refuse(Read read) {
  try {
    return read();
  } catch (const json::Error& error) {
    return make_error(code::kInvalidRequest, error.what());
  }
}

}  // namespace pssp::wire
