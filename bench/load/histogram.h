#pragma once

#include <vector>

#include "common/base/clock.h"
#include "common/base/json.h"

namespace pssp::bench {

// Durations, in the manner of HdrHistogram: each power of two has 128 buckets, so a reading is at most 0.8%
// above the true value.
class Histogram {
 public:
  Histogram();

  void record(Duration duration);

  uint64_t count() const { return count_; }
  // The smallest value that `percent` of the recorded ones do not exceed.
  Duration percentile(double percent) const;
  // Microseconds, by percentile: {"50": 41.2, ..., "100": 310.0}.
  json::Object to_json() const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  uint64_t max_ = 0;
};

}  // namespace pssp::bench
