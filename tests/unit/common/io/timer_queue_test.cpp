#include "common/io/timer_queue.h"

#include <doctest/doctest.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

namespace pssp::io {
namespace {

Instant at_second(int second) {
  return Instant(std::chrono::seconds(second));
}

TEST_CASE("timers fall due by deadline, and equal ones in the order in which they were set") {
  constexpr int kTimers = 200;
  TimerQueue<int> queue;
  std::deque<Timer<int>> timers;
  for (int i = 0; i < kTimers; ++i) timers.emplace_back(queue, i);
  std::multimap<Instant, int> expected;  // It keeps equal keys in the order of insertion.
  std::mt19937 random(7);                // NOLINT(cert-msc32-c,cert-msc51-cpp): the test repeats exactly.

  for (int step = 0; step < 5000; ++step) {
    const auto chosen = static_cast<int>(random() % kTimers);
    const Instant deadline = random() % 8 == 0 ? kNever : at_second(static_cast<int>(random() % 20));
    std::erase_if(expected, [&](const auto& entry) { return entry.second == chosen; });
    if (deadline != kNever) expected.emplace(deadline, chosen);
    timers[chosen].set(deadline);
    REQUIRE(timers[chosen].deadline() == deadline);
    if (step % 3 != 0 || expected.empty()) continue;

    const auto [first_deadline, first] = *expected.begin();
    expected.erase(expected.begin());
    REQUIRE(queue.next_deadline() == first_deadline);
    REQUIRE(!queue.take_due(first_deadline - Duration(1)));
    REQUIRE(queue.take_due(first_deadline) == first);
    REQUIRE(queue.size() == expected.size());
  }
}

TEST_CASE("set_no_later_than only ever brings a timer forward") {
  TimerQueue<int> queue;
  Timer<int> timer(queue);
  timer.set_no_later_than(kNever);
  CHECK(!timer.is_set());
  timer.set_no_later_than(at_second(5));
  timer.set_no_later_than(at_second(9));
  CHECK(timer.deadline() == at_second(5));
  timer.set_no_later_than(at_second(2));
  CHECK(timer.deadline() == at_second(2));
}

TEST_CASE("a callback may destroy its own timer and another that is due") {
  using Callback = std::function<void()>;
  TimerQueue<Callback> queue;
  auto first = std::make_unique<Timer<Callback>>(queue);
  auto second = std::make_unique<Timer<Callback>>(queue);
  int calls = 0;
  first->set(at_second(1), [&] {
    first.reset();
    second.reset();
    ++calls;
  });
  second->set(at_second(1), [&] { ++calls; });

  while (const auto callback = queue.take_due(at_second(1))) (*callback)();
  CHECK(calls == 1);
  CHECK(queue.next_deadline() == kNever);
}

}  // namespace
}  // namespace pssp::io
