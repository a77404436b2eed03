#include "push_gateway/apns_verdict.h"

#include <algorithm>

#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::push_gateway {
namespace {

struct KnownReason {
  long status;
  std::string_view reason;
  ApnsClass kind;
};

constexpr KnownReason kKnownReasons[] = {
    {410, "Unregistered", ApnsClass::dead_token},
    {410, "ExpiredToken", ApnsClass::dead_token},
    // A wrong environment or topic gives these two for every device, so they prove nothing about one token.
    {400, "BadDeviceToken", ApnsClass::refused_token},
    {400, "DeviceTokenNotForTopic", ApnsClass::refused_token},
    {403, "Forbidden", ApnsClass::configuration_refusal},
    {403, "ExpiredProviderToken", ApnsClass::expired_provider_token},
    {403, "BadCertificate", ApnsClass::configuration_fault},
    {403, "BadCertificateEnvironment", ApnsClass::configuration_fault},
    {403, "InvalidProviderToken", ApnsClass::configuration_fault},
    {403, "MissingProviderToken", ApnsClass::configuration_fault},
    {403, "BadEnvironmentKeyIdInToken", ApnsClass::configuration_fault},
    // Apple documents the spelling above, and its servers are reported to send this one.
    {403, "BadEnvironmentKeyInToken", ApnsClass::configuration_fault},
    {403, "UnrelatedKeyIdInToken", ApnsClass::configuration_fault},
    {429, "TooManyProviderTokenUpdates", ApnsClass::configuration_fault},
    {400, "BadTopic", ApnsClass::configuration_fault},
    {400, "MissingTopic", ApnsClass::configuration_fault},
    {400, "TopicDisallowed", ApnsClass::configuration_fault},
    {429, "TooManyRequests", ApnsClass::transient},
    {400, "IdleTimeout", ApnsClass::transient},
    {500, "InternalServerError", ApnsClass::server_error},
    {503, "ServiceUnavailable", ApnsClass::server_error},
    {503, "Shutdown", ApnsClass::server_error},
    {400, "BadCollapseId", ApnsClass::permanent_fault},
    {400, "BadExpirationDate", ApnsClass::permanent_fault},
    {400, "BadMessageId", ApnsClass::permanent_fault},
    {400, "BadPriority", ApnsClass::permanent_fault},
    {400, "DuplicateHeaders", ApnsClass::permanent_fault},
    {400, "InvalidPushType", ApnsClass::permanent_fault},
    {400, "MissingDeviceToken", ApnsClass::permanent_fault},
    {400, "PayloadEmpty", ApnsClass::permanent_fault},
    {404, "BadPath", ApnsClass::permanent_fault},
    {405, "MethodNotAllowed", ApnsClass::permanent_fault},
    {413, "PayloadTooLarge", ApnsClass::permanent_fault},
};

constexpr uint64_t kMaxRetryAfterSeconds = 3600;

// For a reason that is new or missing. Never a dead token: that takes Apple's own word.
ApnsClass class_of_status(long status) {
  if (status >= 500) return ApnsClass::server_error;
  if (status == 429) return ApnsClass::transient;
  if (status == 403) return ApnsClass::configuration_fault;
  return ApnsClass::permanent_fault;
}

}  // namespace

ApnsVerdict classify(const ApnsReply& reply) {
  if (reply.status == 0) return {.kind = ApnsClass::transient, .reason = "NoReply"};
  if (reply.status == 200) return {.kind = ApnsClass::accepted, .reason = "Accepted"};
  ApnsVerdict verdict{.kind = class_of_status(reply.status),
                      .reason = "Unknown",
                      .retry_after_seconds = std::min(reply.retry_after_seconds, kMaxRetryAfterSeconds)};
  std::string reason;
  try {
    const json::Object body = json::parse_object(reply.body);
    if (const auto unix_ms = body.optional_integer("timestamp"))
      verdict.dead_since_unix_seconds = *unix_ms / 1000;
    reason = body.string("reason");
  } catch (const json::Error&) {
    return verdict;
  }
  for (const KnownReason& known : kKnownReasons) {
    if (known.status != reply.status || known.reason != reason) continue;
    verdict.kind = known.kind;
    verdict.reason = known.reason;
    return verdict;
  }
  verdict.unknown_reason = concat(reply.status, ' ', reason);
  return verdict;
}

}  // namespace pssp::push_gateway
