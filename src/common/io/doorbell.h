#pragma once

#include <atomic>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/io/spsc_queue.h"

namespace pssp::io {

// Wakes its owning thread, with a system call only if that thread said that it was going to sleep.
//
// The owner's turn is: begin_turn(), drain the queues, and sleep on fd() if announce_sleep() agrees. Every
// step is an exchange on one atomic, so a ring comes either before begin_turn(), and its work is seen by the
// drain, or after it, and prevents or ends the sleep.
class Doorbell {
 public:
  Doorbell();

  // Any thread, after it has published the work.
  void ring();

  // Owner only.
  void begin_turn() { state_.exchange(State::awake, std::memory_order_acq_rel); }
  bool announce_sleep() { return state_.exchange(State::asleep, std::memory_order_acq_rel) != State::rung; }
  // For polling without sleeping.
  bool has_rung() const { return state_.load(std::memory_order_relaxed) == State::rung; }

  // A non-blocking eventfd that becomes readable to end a sleep. An owner that does not watch it
  // edge-triggered calls clear() when it is.
  int fd() const { return event_.get(); }
  void clear();

  // Announces and sleeps, for an owner that waits for nothing else.
  void sleep_until(Instant deadline);

 private:
  enum class State { awake, rung, asleep };

  UniqueFd event_;
  alignas(kCacheLineBytes) std::atomic<State> state_ = State::awake;
};

}  // namespace pssp::io
