#pragma once

#include <functional>
#include <map>
#include <optional>

#include "common/base/clock.h"

namespace pssp::control {

class Timer;

// The control thread's deadlines. It outlives its timers.
class Timers {
 public:
  Instant next_deadline() const { return due_.empty() ? kNever : due_.begin()->first; }
  void run_due(Instant now);

 private:
  friend class Timer;
  using Queue = std::multimap<Instant, Timer*>;

  Queue due_;
};

// Fires at most once for each set(). The callback may set or destroy its timer.
class Timer {
 public:
  explicit Timer(Timers& timers) : timers_(timers) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void set(Instant deadline, std::function<void()> on_due) {
    cancel();
    on_due_ = std::move(on_due);
    entry_ = timers_.due_.emplace(deadline, this);
  }

  void cancel() {
    if (entry_) timers_.due_.erase(*entry_);
    entry_.reset();
  }

  bool is_set() const { return entry_.has_value(); }

 private:
  friend class Timers;

  Timers& timers_;
  std::optional<Timers::Queue::iterator> entry_;
  std::function<void()> on_due_;
};

inline void Timers::run_due(Instant now) {
  while (next_deadline() <= now) {
    Timer& timer = *due_.begin()->second;
    timer.cancel();
    const std::function<void()> on_due = std::move(timer.on_due_);
    on_due();
  }
}

}  // namespace pssp::control
