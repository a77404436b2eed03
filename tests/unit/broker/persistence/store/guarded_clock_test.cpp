#include "broker/persistence/store/guarded_clock.h"

#include <doctest/doctest.h>

#include "unit/broker/persistence/delivery/test_store.h"

namespace pssp::store {
namespace {

struct ClockFixture {
  static constexpr int64_t kStartSeconds = 1'000'000;
  static constexpr int64_t kYear = 365 * 24 * 3600;

  ClockFixture() { error_believed(0, 0); }

  // How far from the true time the result is, `elapsed` seconds after the start, with the wall clock `error`
  // off.
  int64_t error_believed(int64_t elapsed, int64_t error) {
    const Now reading{Instant(std::chrono::seconds(elapsed)),
                      static_cast<uint64_t>(kStartSeconds + elapsed + error) * 1'000'000};
    return static_cast<int64_t>(clock.correct(reading).unix_us / 1'000'000) - kStartSeconds - elapsed;
  }

  GuardedClock clock;
};

}  // namespace

TEST_CASE_FIXTURE(ClockFixture, "a leap ahead that does not last is never seen") {
  CHECK(error_believed(1, kYear) == 0);
  CHECK(error_believed(60, kYear) == 0);
  CHECK(error_believed(61, 0) == 0);
  CHECK(error_believed(62, kYear) == 0);  // The next one has a probation of its own.
}

TEST_CASE_FIXTURE(ClockFixture, "a leap ahead is followed once it has lasted a minute") {
  CHECK(error_believed(1, 5) == 0);
  CHECK(error_believed(61, 5) == 5);
  CHECK(error_believed(62, 5) == 5);
}

TEST_CASE_FIXTURE(ClockFixture, "a small correction and a step back are followed at once") {
  CHECK(error_believed(1, 1) == 1);
  CHECK(error_believed(2, -100) == -100);
}

TEST_CASE_FIXTURE(test::TestStore, "after a wrong clock is set back, a new message has its whole life") {
  constexpr uint64_t kTrueUnixMs = 1'000'000'000;
  const Posting message{.offset = 1, .expires_unix_ms = kTrueUnixMs + 1000};
  store.lifetimes.advance({Instant(), (kTrueUnixMs + 7'200'000) * 1000});
  store.lifetimes.advance({Instant(), kTrueUnixMs * 1000});
  CHECK(!store.lifetimes.lapse_of(message));
  store.lifetimes.advance({Instant(std::chrono::seconds(1)), message.expires_unix_ms * 1000});
  CHECK(store.lifetimes.lapse_of(message));
}

}  // namespace pssp::store
