#include "client/callbacks.h"

#include <cstdio>

#include "common/base/text.h"

namespace pssp::client {
namespace {

// Further notices are dropped while a callback is stuck.
constexpr size_t kMaxQueuedNotices = 4096;

// There is nobody to throw a callback's exception at, and the other callbacks must still run.
template <typename Callback>
void run_guarded(const Callback& callback) {
  try {
    callback();
  } catch (const std::exception& error) {
    print_error(concat("a callback threw: ", printable(error.what())));
  } catch (...) {
    print_error("a callback threw");
  }
}

}  // namespace

void print_error(std::string_view message) {
  std::fputs(concat("pssp: ", message, '\n').c_str(), stderr);
}

void Callbacks::add_outcome(PublishOutcome outcome) {
  if (outcomes_.empty()) wake();
  outcomes_.push_back(std::move(outcome));
  ++outcomes_added_;
}

void Callbacks::add_notice(std::function<void()> notice) {
  if (notices_.size() >= kMaxQueuedNotices) return;
  notices_.push_back(std::move(notice));
  wake();
}

void Callbacks::report(const Error& error) {
  add_notice([this, error] { options_.on_error(error); });
}

void Callbacks::stop() {
  may_stop_ = true;
  wake();
}

void Callbacks::run() {
  monitor_.adopt_thread("pssp-callbacks");
  running = this;
  std::vector<PublishOutcome> outcomes;
  std::vector<std::function<void()>> notices;
  Lock lock = monitor_.lock();
  for (;;) {
    changed_.wait(lock,
                  [&] { return !outcomes_.empty() || !notices_.empty() || (may_stop_ && monitor_.ended()); });
    if (outcomes_.empty() && notices_.empty()) return;
    outcomes.swap(outcomes_);
    notices.swap(notices_);
    lock.unlock();
    for (const PublishOutcome& outcome : outcomes)
      run_guarded([&] { outcome.observer.on_done(outcome.result); });
    for (const auto& notice : notices) run_guarded(notice);
    const size_t count = outcomes.size();
    outcomes.clear();
    notices.clear();
    lock.lock();
    outcomes_run_ += count;
    monitor_.wake_callers();
  }
}

}  // namespace pssp::client
