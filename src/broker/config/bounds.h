#pragma once

#include <cstdint>

// Upper bounds for the settings that have no natural one.
namespace pssp::config {

inline constexpr int64_t kDaySeconds = 86'400;
inline constexpr int64_t kCenturySeconds = 36'500 * kDaySeconds;
inline constexpr int64_t kMaxBytes = int64_t{1} << 50;
inline constexpr int64_t kMaxCount = 1'000'000'000;

}  // namespace pssp::config
