#pragma once

#include "broker/persistence/push/outbox.h"
#include "common/base/json.h"

// The members of the push operations. What is malformed throws json::Error, or a wire::Refusal where the code
// is not invalid_request.
namespace pssp::push {

inline constexpr size_t kMaxClaimSize = 128;

Terms read_lease(const json::Object& request, uint64_t unix_ms);
Terms read_tombstone(const json::Object& request);

struct ClaimRequest {
  std::string broker_id;
  size_t limit = 0;
  std::chrono::milliseconds wait{};
};

ClaimRequest read_claim(const json::Object& request);
std::vector<std::string> read_wake_ids(const json::Object& request);

struct WakeResult {
  std::string wake_id;
  Outcome outcome = Outcome::retry;
  std::chrono::milliseconds retry_after{};
};

std::vector<WakeResult> read_results(const json::Object& request);

}  // namespace pssp::push
