#pragma once

#include <cstdint>
#include <functional>

#include "common/base/json.h"

namespace pssp::bench {

// What happened at one rate.
struct Trial {
  uint64_t rate = 0;
  bool passed = false;
  json::Object report;
};

// Doubles or halves the rate of `first` until the outcome changes, and then narrows it down to within 9%.
// A rate that fails, the first included, is tried once more.
// Adds `highestRate`, which is 0 if no rate passed, `atHighestRate`, `limitedBy` and `trials` to `report`.
void find_highest_rate(const Trial& first, const std::function<Trial(uint64_t rate)>& try_rate,
                       json::Object& report);

}  // namespace pssp::bench
