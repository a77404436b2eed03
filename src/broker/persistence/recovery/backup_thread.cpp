#include "broker/persistence/recovery/backup_thread.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "broker/persistence/recovery/backup_file.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

constexpr auto kLongestWaitAtStop = std::chrono::seconds(2);
// Time that a slow disk has taken is no reason to rest for longer than this.
constexpr auto kLongestRest = std::chrono::milliseconds(10);

// A thread starts on its maker's CPUs, which may be the one core that is set aside for commits. Where there
// is no other, a batch thread at least does not preempt the persistence thread when it wakes.
void keep_out_of_the_way() {
  if (cpu_set_t cpus; sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0)
    sched_setaffinity(0, sizeof cpus, &cpus);
  const sched_param no_priority{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
}

}  // namespace

class BackupThread::Work {
 public:
  void run(const std::string& path, const std::string& database_path, uint64_t expected_bytes) {
    pthread_setname_np(pthread_self(), "pssp-backup");
    keep_out_of_the_way();
    try {
      make_file(path, database_path, expected_bytes);
      change([](State& state) { state.phase = Phase::published; });
    } catch (const std::exception& failure) {
      change([&](State& state) {
        state.phase = Phase::failed;
        state.error = failure.what();
      });
    }
  }

  State wait_for(Phase phase, Duration limit) {
    std::unique_lock lock(mutex_);
    if (limit > Duration::zero()) changed_.wait_for(lock, limit, [&] { return state_.phase >= phase; });
    return state_;
  }

  void give(Snapshot snapshot) {
    change([&](State& /*state*/) { snapshot_ = std::move(snapshot); });
  }

  void abandon(std::string reason) {
    change([&](State& /*state*/) { reason_to_abandon_ = std::move(reason); });
  }

 private:
  template <typename Change>
  void change(Change apply) {
    const std::lock_guard lock(mutex_);
    apply(state_);
    changed_.notify_all();
  }

  // Both run with the mutex held.
  bool is_abandoned() const { return !reason_to_abandon_.empty(); }
  void throw_if_abandoned() const {
    if (is_abandoned()) throw Failure(reason_to_abandon_);
  }

  void make_file(const std::string& path, const std::string& database_path, uint64_t expected_bytes) {
    if (path_exists(path)) {
      change([](State& state) { state.is_name_taken = true; });
      throw Failure(concat(printable(path), " already exists, and is never overwritten"));
    }
    change([](State& state) { state.phase = Phase::creating; });
    BackupFile file(path);
    file.check_room_beside(database_path, expected_bytes);
    const bool is_whole = copy_snapshot(file);
    change([&](State& state) {
      throw_if_abandoned();
      state.lacks_rows = !is_whole;
      state.phase = Phase::publishing;
    });
    file.publish();
  }

  // After each sync it rests for as long as it has worked, which leaves half of the disk and the CPU to
  // others.
  bool copy_snapshot(BackupFile& file) {
    const Snapshot snapshot = await_snapshot();
    Instant working_since = Clock::now();
    return file.copy(snapshot, [&](uint64_t bytes) {
      std::unique_lock lock(mutex_);
      state_.synced_bytes = bytes;
      changed_.wait_for(lock, std::min<Duration>(Clock::now() - working_since, kLongestRest),
                        [this] { return is_abandoned(); });
      throw_if_abandoned();
      working_since = Clock::now();
    });
  }

  Snapshot await_snapshot() {
    std::unique_lock lock(mutex_);
    state_.phase = Phase::awaiting_snapshot;
    changed_.wait(lock, [this] { return snapshot_ || is_abandoned(); });
    throw_if_abandoned();
    state_.phase = Phase::copying;
    return std::move(snapshot_.value());
  }

  std::mutex mutex_;  // It is never held while waiting for a disk.
  std::condition_variable changed_;
  State state_;
  std::optional<Snapshot> snapshot_;
  std::string reason_to_abandon_;
};

BackupThread::BackupThread(std::string path, std::string database_path, uint64_t expected_bytes)
    : work_(std::make_shared<Work>()),
      thread_(&Work::run, work_, std::move(path), std::move(database_path), expected_bytes) {}

BackupThread::~BackupThread() {
  abandon("the broker stopped");
  if (wait_for(Phase::published, kLongestWaitAtStop).has_ended()) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

BackupThread::State BackupThread::state() const {
  return work_->wait_for(Phase::checking_name, Duration::zero());
}

BackupThread::State BackupThread::wait_for(Phase phase, Duration limit) const {
  return work_->wait_for(phase, limit);
}

void BackupThread::give(Snapshot snapshot) {
  work_->give(std::move(snapshot));
}

void BackupThread::abandon(std::string reason) {
  work_->abandon(std::move(reason));
}

}  // namespace pssp::recovery
