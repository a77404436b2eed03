#pragma once

#include <chrono>
#include <cstdint>

namespace pssp {

// Timers follow the monotonic clock; whatever is stored or sent follows the wall clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Instant kNever = Instant::max();

inline uint64_t unix_microseconds() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(since_epoch).count();
}

inline uint64_t unix_milliseconds() {
  return unix_microseconds() / 1000;
}

// One reading of both clocks. Logic is handed this and reads no clock itself.
struct Now {
  Instant steady;
  uint64_t unix_us = 0;

  static Now read() { return {Clock::now(), unix_microseconds()}; }
  uint64_t unix_ms() const { return unix_us / 1000; }
};

}  // namespace pssp
