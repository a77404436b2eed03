#include "broker/persistence/recovery/leap.h"

#include <algorithm>

#include "common/base/json.h"

namespace pssp::recovery {
namespace {

constexpr uint64_t kEpochUnixMs = 1'767'225'600'000;  // 2026-01-01T00:00:00Z
constexpr uint64_t kOffsetsPerMs = 5'000;
// Small, since a leap ahead of the clock is unknown to a later restore until the clock has caught up.
constexpr uint64_t kLeastLeap = uint64_t{1} << 20;
constexpr uint64_t kLeapWithoutClock = uint64_t{1} << 40;
constexpr uint64_t kHighestLanding = json::kMaxInteger - (uint64_t{1} << 46);

}  // namespace

Leap plan_leap(store::Offset known_end, uint64_t known_unix_ms, uint64_t now_unix_ms) {
  const bool is_clock_behind = now_unix_ms < std::max(known_unix_ms, kEpochUnixMs);
  const store::Offset by_clock = (now_unix_ms - std::min(now_unix_ms, kEpochUnixMs)) * kOffsetsPerMs;
  const store::Offset offset =
      std::max(by_clock, known_end + (is_clock_behind ? kLeapWithoutClock : kLeastLeap));
  if (offset > kHighestLanding) {
    throw Failure("offsets would come too close to 2^53: check that the clock is not far in the future");
  }
  return {offset, is_clock_behind};
}

}  // namespace pssp::recovery
