#include "common/io/pipe.h"

#include <doctest/doctest.h>
#include <poll.h>

#include <thread>

#include "broker/messages/storage_links.h"

namespace pssp::io {
namespace {

bool is_readable(const Doorbell& doorbell) {
  pollfd watched{.fd = doorbell.fd(), .events = POLLIN};
  return poll(&watched, 1, 0) == 1;
}

}  // namespace

TEST_CASE("a full queue leaves the item with the caller, and a popped one is released") {
  const auto tracked = std::make_shared<int>();
  SpscQueue<std::shared_ptr<int>> queue(2);
  for (const bool fits : {true, true, false}) {
    std::shared_ptr<int> item = tracked;
    CHECK(queue.try_push(item) == fits);
    CHECK((item == nullptr) == fits);
  }
  CHECK(tracked.use_count() == 3);
  while (queue.try_pop()) {
  }
  CHECK(tracked.use_count() == 1);
}

TEST_CASE("only a thread that announced its sleep costs a system call") {
  Doorbell doorbell;
  doorbell.ring();
  CHECK_FALSE(is_readable(doorbell));
  CHECK_FALSE(doorbell.announce_sleep());
  doorbell.begin_turn();
  CHECK(doorbell.announce_sleep());
  doorbell.ring();
  CHECK(is_readable(doorbell));
}

// Both threads sleep without a deadline, so a lost wake-up in either direction hangs this test.
TEST_CASE("a small pipe carries everything in order between threads that sleep") {
  constexpr int kItems = 20'000;
  Doorbell sender_doorbell;
  Doorbell receiver_doorbell;
  Pipe<std::unique_ptr<int>> pipe(4, sender_doorbell, receiver_doorbell);

  const std::jthread sender([&] {
    for (int next = 0;;) {
      sender_doorbell.begin_turn();
      pipe.flush();
      while (next < kItems && !pipe.is_backed_up()) pipe.send(std::make_unique<int>(next++));
      if (!pipe.is_backed_up()) return;
      sender_doorbell.sleep_until(kNever);
    }
  });

  int received = 0;
  int out_of_order = 0;
  while (received < kItems) {
    receiver_doorbell.begin_turn();
    while (const auto item = pipe.receive()) out_of_order += static_cast<int>(**item != received++);
    if (received < kItems) receiver_doorbell.sleep_until(kNever);
  }
  CHECK(out_of_order == 0);
}

}  // namespace pssp::io
