#include "bench/load/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace pssp::bench {
namespace {

constexpr int kPrecisionBits = 7;

size_t bucket_of(uint64_t value) {
  const int shift = std::max(static_cast<int>(std::bit_width(value)) - kPrecisionBits - 1, 0);
  return (static_cast<size_t>(shift) << kPrecisionBits) + (value >> shift);
}

uint64_t highest_in(size_t bucket) {
  const size_t shift = std::max<size_t>(bucket >> kPrecisionBits, 1) - 1;
  return ((bucket - (shift << kPrecisionBits) + 1) << shift) - 1;
}

}  // namespace

Histogram::Histogram() : buckets_(bucket_of(INT64_MAX) + 1) {}

void Histogram::record(Duration duration) {
  const uint64_t value = std::max(duration, Duration::zero()).count();
  ++buckets_[bucket_of(value)];
  ++count_;
  max_ = std::max(max_, value);
}

Duration Histogram::percentile(double percent) const {
  const double rank = std::max(std::ceil(percent * static_cast<double>(count_) / 100), 1.0);
  uint64_t seen = 0;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (static_cast<double>(seen) >= rank) return Duration(std::min(highest_in(bucket), max_));
  }
  return Duration(max_);
}

json::Object Histogram::to_json() const {
  json::Object microseconds;
  for (const char* percent :
       {"0", "25", "50", "75", "90", "95", "98", "99", "99.5", "99.9", "99.99", "100"}) {
    microseconds.set(percent,
                     std::chrono::duration<double, std::micro>(percentile(std::stod(percent))).count());
  }
  return microseconds;
}

}  // namespace pssp::bench
