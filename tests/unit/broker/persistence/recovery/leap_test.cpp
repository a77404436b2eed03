#include "broker/persistence/recovery/leap.h"

#include <doctest/doctest.h>

#include "common/base/json.h"

namespace pssp::recovery {
namespace {

constexpr uint64_t kIn2027 = 1'798'761'600'000;
constexpr uint64_t kYearMs = uint64_t{365} * 24 * 3600 * 1000;

TEST_CASE("a later leap from an older file passes all that followed an earlier one") {
  const store::Offset first = plan_leap(1'000'000, kIn2027, kIn2027 + 1000).offset;
  const store::Offset after_a_busy_hour = first + uint64_t{3600} * 4'000'000;
  CHECK(plan_leap(10, kIn2027 - kYearMs, kIn2027 + 1000 + 3'600'000).offset > after_a_busy_hour);
}

TEST_CASE("a leap passes the known end even when that is ahead of the clock") {
  const store::Offset end = uint64_t{1} << 50;
  const Leap leap = plan_leap(end, kIn2027, kIn2027);
  CHECK(leap.offset == end + (1 << 20));
  CHECK_FALSE(leap.is_clock_behind);
}

TEST_CASE("a clock that is behind gives a large fixed leap") {
  const Leap leap = plan_leap(500, kIn2027, 0);
  CHECK(leap.offset == 500 + (uint64_t{1} << 40));
  CHECK(leap.is_clock_behind);
}

TEST_CASE("numbers stay exact in JSON, or the leap is refused") {
  CHECK(plan_leap(1, kIn2027, kIn2027 + 55 * kYearMs).offset < json::kMaxInteger);
  CHECK_THROWS_AS(plan_leap(1, kIn2027, kIn2027 + 57 * kYearMs), Failure);
  CHECK_THROWS_AS(plan_leap(json::kMaxInteger - 5, kIn2027, kIn2027), Failure);
}

}  // namespace
}  // namespace pssp::recovery
