#include "broker/persistence/thread.h"

#include <algorithm>
#include <thread>

#include "broker/persistence/engine.h"
#include "common/base/log.h"

namespace pssp::persistence {
namespace {

constexpr auto kStatsInterval = std::chrono::milliseconds(400);
// A turn that begins later than this after it was due follows a pause of the process or the machine.
constexpr auto kMaxLateness = std::chrono::milliseconds(100);

}  // namespace

Thread::Thread(std::shared_ptr<const config::Config> config, messages::StorageLinks& links,
               messages::MemoryBudget& memory, bool uses_io_uring)
    : links_(links),
      lock_(store::Lock::of_existing(config->storage.sqlite_path)),
      busy_poll_(config->runtime.busy_poll) {
  const store::Options options{.uses_io_uring = uses_io_uring, .doorbell = &links.doorbell};
  engine_ = std::make_unique<Engine>(std::move(config), links, memory, Now::read(), options);
  engine_->start_serving();
}

Thread::~Thread() = default;

bool Thread::run() {
  try {
    for (turn(); !engine_->was_told_to_stop(); turn()) wait_for_work();
    engine_->stop(Now::read());
    return true;
  } catch (const store::StorageError& failure) {
    log::error("storage failed, so nothing more is acknowledged", {{"cause", failure.what()}});
    report_failure(failure.what());
    return false;
  }
}

void Thread::turn() {
  links_.doorbell.begin_turn();
  const Now now = Now::read();
  if (now.steady - next_turn_ > kMaxLateness) engine_->allow_for_pause(now.steady - last_turn_);
  last_turn_ = now.steady;
  engine_->turn(now);
  busy_ += Clock::now() - now.steady;
  if (now.steady >= next_stats_) send_stats(now);
}

void Thread::wait_for_work() {
  next_turn_ = std::max(last_turn_, engine_->next_deadline());
  // On a shared CPU, a core or a writer would otherwise wait out this thread's time slice at every hop.
  if (next_turn_ == last_turn_) return std::this_thread::yield();
  const store::Disk& disk = engine_->store().disk;
  if (busy_poll_.count() > 0) {
    const Instant poll_until = std::min(next_turn_, Clock::now() + busy_poll_);
    while (!links_.doorbell.has_rung() && !disk.has_finished_something() && Clock::now() < poll_until) {
    }
  }
  if (!disk.has_finished_something()) links_.doorbell.sleep_until(next_turn_);
}

void Thread::send_stats(Now now) {
  next_stats_ = now.steady + kStatsInterval;
  links_.stats.flush();
  // The control thread takes these figures as the sign that storage works, so a stalled disk must end them.
  if (engine_->store().committer.check_for_stall() || links_.stats.is_backed_up()) return;
  messages::StorageStats& stats = engine_->stats();
  stats.busy_microseconds = std::chrono::duration_cast<std::chrono::microseconds>(busy_).count();
  links_.stats.send(stats);
}

void Thread::report_failure(const std::string& cause) {
  if (engine_->was_told_to_stop()) return;
  links_.replies.send(messages::StorageFailed{cause});
  // The control thread may itself be on its way out, so this waits for it only so long.
  const Instant give_up = Clock::now() + std::chrono::seconds(5);
  while (links_.replies.is_backed_up() && Clock::now() < give_up) {
    links_.doorbell.sleep_until(give_up);
    links_.doorbell.begin_turn();
    links_.replies.flush();
  }
}

}  // namespace pssp::persistence
