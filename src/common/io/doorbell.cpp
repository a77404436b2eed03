#include "common/io/doorbell.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace pssp::io {

Doorbell::Doorbell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw_system_failure("cannot create an eventfd");
}

void Doorbell::ring() {
  if (state_.exchange(State::rung, std::memory_order_acq_rel) == State::asleep) eventfd_write(fd(), 1);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the kernel's counter.
void Doorbell::clear() {
  eventfd_t rings = 0;
  eventfd_read(fd(), &rings);
}

void Doorbell::sleep_until(Instant deadline) {
  using std::chrono::nanoseconds;
  const nanoseconds wait = std::min<Duration>(deadline - Clock::now(), std::chrono::hours(1));
  if (wait <= nanoseconds::zero() || !announce_sleep()) return;
  const timespec timeout{.tv_sec = wait.count() / 1'000'000'000, .tv_nsec = wait.count() % 1'000'000'000};
  pollfd watched{.fd = fd(), .events = POLLIN};
  if (ppoll(&watched, 1, &timeout, nullptr) > 0) clear();
}

}  // namespace pssp::io
