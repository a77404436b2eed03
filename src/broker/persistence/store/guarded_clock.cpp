#include "broker/persistence/store/guarded_clock.h"

#include "common/base/log.h"

namespace pssp::store {

Now GuardedClock::correct(Now reading) {
  using std::chrono::microseconds;
  const Now from = believed_.value_or(reading);
  const uint64_t expected_us =
      from.unix_us + std::chrono::duration_cast<microseconds>(reading.steady - from.steady).count();
  const bool has_leapt = reading.unix_us > expected_us + microseconds(kLongestUnguardedLeap).count();
  if (!has_leapt || reading.steady >= believe_at_) {
    believed_ = reading;
    believe_at_ = kNever;
    return reading;
  }
  if (believe_at_ == kNever) {
    believe_at_ = reading.steady + kProbation;
    log::warning(
        "the clock has leapt ahead: storage follows it only if it stays there",
        {{"leapSeconds", (reading.unix_us - expected_us) / 1'000'000}, {"waitSeconds", kProbation.count()}});
  }
  return {reading.steady, expected_us};
}

}  // namespace pssp::store
