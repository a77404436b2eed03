#include "client/errors.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/wire/error.h"

namespace pssp {

Error::Error(std::string code, const std::string& message,
             std::optional<std::chrono::milliseconds> retry_after)
    : std::runtime_error(message), code_(std::move(code)), retry_after_(retry_after) {}

Error::Kind Error::kind() const {
  namespace ours = client::code;
  namespace theirs = wire::code;
  static constexpr auto kKinds = std::to_array<std::pair<std::string_view, Kind>>({
      {ours::kInvalidConfiguration, Kind::configuration},
      {ours::kConnectionFailed, Kind::connection},
      {ours::kConnectionLost, Kind::connection},
      {ours::kPinMismatch, Kind::broker_identity},
      {ours::kCertificateRejected, Kind::broker_identity},
      {ours::kWrongListener, Kind::broker_identity},
      {theirs::kAuthenticationFailed, Kind::authentication},
      {theirs::kCredentialsChanged, Kind::authentication},
      {theirs::kManagementAuthenticationFailed, Kind::authentication},
      {theirs::kManagementClockSkew, Kind::authentication},
      {theirs::kPublishNotAuthorized, Kind::not_authorized},
      {theirs::kSubscribeNotAuthorized, Kind::not_authorized},
      {theirs::kDeliveryNotAuthorized, Kind::not_authorized},
      {theirs::kManagementNotAuthorized, Kind::not_authorized},
      {theirs::kInvalidRequest, Kind::invalid_request},
      {theirs::kInvalidTopic, Kind::invalid_request},
      {theirs::kInvalidFilter, Kind::invalid_request},
      {theirs::kFrameTooLarge, Kind::invalid_request},
      {theirs::kUnknownOperation, Kind::invalid_request},
      {ours::kUnsupported, Kind::invalid_request},
      {theirs::kSubscriptionTakenOver, Kind::taken_over},
      {theirs::kProducerTakenOver, Kind::taken_over},
      {ours::kTimeout, Kind::timeout},
      {theirs::kRequestTimeout, Kind::timeout},
      {ours::kClosed, Kind::closed},
      {ours::kExpired, Kind::delivery},
      {ours::kGap, Kind::delivery},
      {ours::kHandlerFailed, Kind::delivery},
  });
  for (const auto& [code, kind] : kKinds) {
    if (code == code_) return kind;
  }
  return Kind::other;
}

namespace client {

Error configuration_error(const std::string& message) {
  return {code::kInvalidConfiguration, message};
}

Error invalid_request(const std::string& message) {
  return {std::string(wire::code::kInvalidRequest), message};
}

Error unsupported(std::string_view feature) {
  return {code::kUnsupported, concat("the broker lacks the feature \"", feature, "\"; upgrade it")};
}

Error closed_error() {
  return {code::kClosed, "the client has been closed"};
}

Error forked_error() {
  return {code::kClosed, "this client belongs to the process before the fork; make a new one"};
}

Error protocol_error(std::string_view detail) {
  return {std::string(wire::code::kProtocolError), concat("the broker broke the protocol: ", detail)};
}

Error broker_error(const json::Object& body) {
  constexpr uint64_t kMaxRetryAfterMs = 3'600'000;
  const wire::Error error = wire::Error::from_json(body);
  std::optional<std::chrono::milliseconds> retry_after;
  if (error.retry_after_ms) retry_after.emplace(std::min(*error.retry_after_ms, kMaxRetryAfterMs));
  return {printable(error.code, 64), printable(error.message), retry_after};
}

}  // namespace client
}  // namespace pssp
