#include "broker/control/deadlines.h"

#include <algorithm>

namespace pssp::control {

Instant Deadlines::now() {
  const Instant reading = read_clock_();
  if (reading == last_reading_) return now_;
  if (reading - kShortestPause > planned_wake_up_) still_until_ = reading + kTimeToCatchUp;
  now_ += std::max(reading - std::max(last_reading_, still_until_), Duration::zero());
  last_reading_ = reading;
  return now_;
}

Instant Deadlines::plan_wake_up() {
  const Instant current = now();
  const Instant next = queue_.next_deadline();
  if (next == kNever) {
    planned_wake_up_ = kNever;
  } else if (next <= current) {
    planned_wake_up_ = last_reading_;
  } else {
    const Instant due = std::max(last_reading_, still_until_) + (next - current);
    planned_wake_up_ = std::min<Instant>(due, last_reading_ + kLongestSleep);
  }
  return planned_wake_up_;
}

void Deadlines::run_due() {
  while (const std::optional<Callback> on_due = queue_.take_due(now())) (*on_due)();
}

}  // namespace pssp::control
