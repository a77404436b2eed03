#include "client/monitor.h"

#include <pthread.h>

#include <algorithm>

#include "client/errors.h"

namespace pssp::client {

Instant deadline_after(std::optional<std::chrono::milliseconds> timeout) {
  constexpr std::chrono::hours kLongestTimeout{24 * 365};
  if (!timeout || *timeout >= kLongestTimeout) return kNever;
  return Clock::now() + std::max(*timeout, std::chrono::milliseconds(0));
}

void Monitor::adopt_thread(const char* name) const {
  pthread_setname_np(pthread_self(), name);
  thread_owner = this;
}

void Monitor::throw_if_inherited() const {
  if (is_inherited()) throw forked_error();
}

void Monitor::wake_network() {
  if (!network_sleeps_) return;
  network_sleeps_ = false;
  work_signal_.raise();
}

void Monitor::throw_if_ended() const {
  if (ended_) throw Error(*ended_);
}

void Monitor::end(const Error& reason) {
  ended_ = reason;
  end_signal_.raise();
  wake_network();
  wake_callers();
}

}  // namespace pssp::client
