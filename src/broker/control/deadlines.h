#pragma once

#include <functional>

#include "common/io/timer_queue.h"

namespace pssp::control {

// The control thread's timers, on a clock that leaves out the time during which the thread could not run.
//
// When the process or the machine has been paused, peers have answered in time and their answers lie unread.
// The clock therefore skips the pause, and stands still a little longer while the sockets are read.
class Deadlines {
 public:
  using Callback = std::function<void()>;

  // The thread sleeps no longer than this while a timer is set, so that it can tell a pause from a sleep.
  static constexpr std::chrono::milliseconds kLongestSleep{250};
  // A turn that begins this much later than planned follows a pause.
  static constexpr std::chrono::milliseconds kShortestPause{500};
  static constexpr std::chrono::seconds kTimeToCatchUp{1};

  // `read_clock` returns when the present turn began, on the monotonic clock.
  explicit Deadlines(std::function<Instant()> read_clock) : read_clock_(std::move(read_clock)) {}

  // The time on this clock. It can be compared only with other readings of it.
  Instant now();

  // Before each wait: when the thread must wake at the latest, on the monotonic clock.
  Instant plan_wake_up();
  // Calls the callbacks of the timers that are due.
  void run_due();

 private:
  friend class Timer;

  const std::function<Instant()> read_clock_;
  io::TimerQueue<Callback> queue_;
  Instant now_;
  // These three are on the monotonic clock.
  Instant last_reading_ = read_clock_();
  Instant planned_wake_up_ = kNever;
  Instant still_until_;
};

// Calls back once for each set(), unless it is cancelled or destroyed first. The callback may do either.
class Timer {
 public:
  explicit Timer(Deadlines& deadlines) : deadlines_(deadlines), timer_(deadlines.queue_) {}

  void set(Duration delay, Deadlines::Callback on_due) {
    timer_.set(deadlines_.now() + delay, std::move(on_due));
  }
  void cancel() { timer_.cancel(); }
  bool is_set() const { return timer_.is_set(); }

 private:
  Deadlines& deadlines_;
  io::Timer<Deadlines::Callback> timer_;
};

}  // namespace pssp::control
