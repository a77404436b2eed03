#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace pssp::push_gateway {

// What the broker is told.
enum class Outcome { sent, retry, postponed, disabled, dead };

inline constexpr std::string_view kOutcomeNames[] = {"sent", "retry", "postponed", "disabled", "dead"};

inline std::string_view to_string(Outcome outcome) {
  return kOutcomeNames[static_cast<size_t>(outcome)];
}

struct Resolution {
  Outcome outcome;
  std::string_view cause;  // From a fixed set, for the metrics.
  uint64_t retry_after_seconds = 0;
};

// Where an admitted wake goes.
struct Destination {
  std::string app_profile;
  std::string device_token;
  std::string token_fingerprint;
  uint64_t token_set_at = 0;
  // Names this token as it was last presented, at this APNs server and for this topic. Changing any of them
  // thus ends the pause that follows a refusal.
  std::string refusal_key;
};

// One wake on its way through a worker. Each stage skips those that have their resolution.
struct Wake {
  std::string id;
  std::string capability;
  std::string subject;
  uint64_t attempt = 0;
  uint64_t expires_at = 0;  // Unix seconds.

  Destination destination;
  std::optional<Resolution> resolution;
  bool was_token_refused = false;  // By APNs, in this attempt.
};

struct Claim {
  std::string id;
  Instant lapses_at;
  std::vector<Wake> wakes;

  std::vector<Wake*> unresolved() {
    std::vector<Wake*> found;
    for (Wake& wake : wakes) {
      if (!wake.resolution) found.push_back(&wake);
    }
    return found;
  }
};

}  // namespace pssp::push_gateway
