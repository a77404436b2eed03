#include "broker/control/deadlines.h"

#include <doctest/doctest.h>

namespace pssp::control {
namespace {

using namespace std::chrono_literals;

struct SleepingThread {
  // Sleeps as planned until the timer has fired, and returns how long that took.
  Duration sleep_until_due() {
    const Instant start = clock;
    for (; timer.is_set(); ++turns) {
      clock = deadlines.plan_wake_up();
      deadlines.run_due();
    }
    return clock - start;
  }

  Instant clock = Instant() + 1h;
  Deadlines deadlines{[this] { return clock; }};
  Timer timer{deadlines};
  int turns = 0;
};

TEST_CASE_FIXTURE(SleepingThread, "a long sleep without timers is no pause") {
  CHECK(deadlines.plan_wake_up() == kNever);
  clock += 1h;
  timer.set(10s, [] {});
  CHECK(sleep_until_due() == 10s);
}

TEST_CASE_FIXTURE(SleepingThread,
                  "after a pause a timer has its time left and the time to catch up, without spinning") {
  timer.set(1ms, [] {});
  deadlines.plan_wake_up();
  clock += 1min;
  deadlines.run_due();
  CHECK(sleep_until_due() == Deadlines::kTimeToCatchUp + 1ms);
  CHECK(turns == 5);
}

}  // namespace
}  // namespace pssp::control
