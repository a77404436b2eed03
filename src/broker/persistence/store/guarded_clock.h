#pragma once

#include <optional>

#include "common/base/clock.h"

namespace pssp::store {

// The wall clock, without its short leaps ahead. A leap is believed only once it has lasted; until then the
// time goes on at the pace of the monotonic clock. The first reading, and every step back, is believed.
class GuardedClock {
 public:
  static constexpr auto kLongestUnguardedLeap = std::chrono::seconds(1);
  static constexpr auto kProbation = std::chrono::seconds(60);

  Now correct(Now reading);

 private:
  std::optional<Now> believed_;  // The last reading that was.
  Instant believe_at_ = kNever;  // Of the leap that is on probation.
};

}  // namespace pssp::store
