#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "client/fork.h"
#include "client/link.h"
#include "pssp/error.h"

namespace pssp::client {

using Lock = std::unique_lock<std::mutex>;

// An instant that far away, or kNever.
Instant deadline_after(std::optional<std::chrono::milliseconds> timeout);

// The one lock that guards all parts of a client, and the means by which its threads wake each other.
// The lock is never held during I/O or while the user's code runs.
class Monitor {
 public:
  // Any thread, without the lock.
  Lock lock() const {
    throw_if_inherited();
    return Lock(mutex_);
  }
  // In a child of fork(), where a thread that no longer exists may hold the lock.
  bool is_inherited() const { return !process_.is_current(); }
  void throw_if_inherited() const;
  // Names the calling thread, which the library has started for this client.
  void adopt_thread(const char* name) const;
  // The library's own threads must not wait for what only they can bring about.
  bool is_own_thread() const { return thread_owner == this; }
  const Signal& work_signal() const { return work_signal_; }
  // Raised when the client ends, and never cleared.
  const Signal& end_signal() const { return end_signal_; }

  // The rest needs the lock.

  // For the user's blocking calls. False at the deadline.
  template <typename Condition>
  bool wait_until(Lock& lock, Instant deadline, Condition condition) {
    if (deadline != kNever) return changed_.wait_until(lock, deadline, condition);
    changed_.wait(lock, condition);
    return true;
  }
  void wake_callers() { changed_.notify_all(); }

  // Raising the work signal is a system call, so it is made only once for each sleep of the network thread.
  void set_network_asleep(bool asleep) { network_sleeps_ = asleep; }
  void wake_network();

  // `closed`, or why the client failed for good.
  const std::optional<Error>& ended() const { return ended_; }
  void throw_if_ended() const;
  void end(const Error& reason);

 private:
  static inline thread_local const Monitor* thread_owner = nullptr;

  const OwningProcess process_;
  const Signal work_signal_;
  const Signal end_signal_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool network_sleeps_ = false;
  std::optional<Error> ended_;
};

}  // namespace pssp::client
