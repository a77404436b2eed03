#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pssp::push_gateway {

// What came back for one notification.
struct ApnsReply {
  long status = 0;  // 0: nothing did.
  std::string body;
  uint64_t retry_after_seconds = 0;  // 0: no such header.
};

enum class ApnsClass {
  accepted,
  dead_token,
  expired_provider_token,
  configuration_fault,    // Ours to mend, and the same notification may succeed afterwards.
  configuration_refusal,  // Most likely ours to mend too, but Apple forbids sending it again.
  refused_token,          // A refusal that will recur until the settings or the device token change.
  transient,
  server_error,
  permanent_fault,
};

struct ApnsVerdict {
  ApnsClass kind = ApnsClass::transient;
  std::string_view reason;     // From a fixed set, so it is safe as a metric's label.
  std::string unknown_reason;  // The status and APNs's own text, if that is outside the set. For the log.
  std::optional<uint64_t> dead_since_unix_seconds;
  uint64_t retry_after_seconds = 0;
};

ApnsVerdict classify(const ApnsReply& reply);

}  // namespace pssp::push_gateway
