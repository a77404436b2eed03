#pragma once

#include <sys/types.h>

#include <atomic>

#include "client/link.h"

// How a command that runs for long is stopped. Any thread may call these.
namespace pssp::cli {

inline constexpr unsigned kMaxJobs = 1024;

// The first SIGINT or SIGTERM raises stop_request(). The next ends the command and its jobs, as SIGHUP and
// SIGQUIT do.
void catch_stop_signals();
bool was_signalled();
// The command may raise it too.
const client::Signal& stop_request();

// While it lives, a signal that ends the command is passed on to this process group.
class SignalledGroup {
 public:
  explicit SignalledGroup(pid_t group);
  SignalledGroup(const SignalledGroup&) = delete;
  SignalledGroup& operator=(const SignalledGroup&) = delete;
  ~SignalledGroup() { *slot_ = 0; }

 private:
  std::atomic<pid_t>* slot_ = nullptr;
};

}  // namespace pssp::cli
