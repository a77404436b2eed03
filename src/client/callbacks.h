#pragma once

#include <functional>
#include <vector>

#include "client/monitor.h"
#include "client/publish_queue.h"

namespace pssp::client {

// Writes "pssp: <message>" to standard error.
void print_error(std::string_view message);

// Runs the user's publish callbacks and notices, one at a time, on the callback thread.
class Callbacks {
 public:
  Callbacks(Monitor& monitor, const ClientOptions& options) : monitor_(monitor), options_(options) {}

  // The callback thread's body. It returns after stop(), once the client has ended and nothing is queued.
  void run();
  bool is_current_thread() const { return running == this; }

  // The rest needs the lock.
  void add_outcome(PublishOutcome outcome);
  void add_notice(std::function<void()> notice);
  // Tells on_error.
  void report(const Error& error);
  void stop();

  // Totals since the start.
  uint64_t outcomes_added() const { return outcomes_added_; }
  uint64_t outcomes_run() const { return outcomes_run_; }
  // Lets the thread look again at whether the client has ended.
  void wake() { changed_.notify_one(); }

 private:
  static inline thread_local const Callbacks* running = nullptr;

  Monitor& monitor_;
  const ClientOptions& options_;
  std::condition_variable changed_;
  std::vector<PublishOutcome> outcomes_;
  uint64_t outcomes_added_ = 0;
  uint64_t outcomes_run_ = 0;
  std::vector<std::function<void()>> notices_;
  bool may_stop_ = false;
};

}  // namespace pssp::client
