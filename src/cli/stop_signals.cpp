#include "cli/stop_signals.h"

#include <array>
#include <csignal>

#include "common/base/failure.h"

namespace pssp::cli {
namespace {

std::atomic<unsigned> stop_signal_count = 0;
// A signal handler reads these, so there is no lock. 0 is a free slot.
std::array<std::atomic<pid_t>, kMaxJobs> job_groups{};

void end_with_jobs(int number) {
  for (const std::atomic<pid_t>& slot : job_groups) {
    if (const pid_t group = slot) kill(-group, number);
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_stop_signal(int number) {
  if (stop_signal_count++ > 0) end_with_jobs(number);
  stop_request().raise();
}

}  // namespace

void catch_stop_signals() {
  stop_request();
  std::signal(SIGINT, on_stop_signal);
  std::signal(SIGTERM, on_stop_signal);
  for (const int number : {SIGHUP, SIGQUIT}) {
    // Under nohup they stay ignored.
    if (std::signal(number, SIG_IGN) != SIG_IGN) std::signal(number, end_with_jobs);
  }
}

bool was_signalled() {
  return stop_signal_count > 0;
}

const client::Signal& stop_request() {
  // Never destroyed, since a signal may come while the program exits.
  static const auto* const signal = new client::Signal;
  return *signal;
}

SignalledGroup::SignalledGroup(pid_t group) {
  for (std::atomic<pid_t>& slot : job_groups) {
    pid_t free = 0;
    if (!slot.compare_exchange_strong(free, group)) continue;
    slot_ = &slot;
    break;
  }
  PSSP_CHECK(slot_ != nullptr);
}

}  // namespace pssp::cli
