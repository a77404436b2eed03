#include "broker/persistence/recovery/backup_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "broker/persistence/store/draft.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// Little at a time, since a commit's sync queues behind this one when both are on one disk.
constexpr uint64_t kPagesPerSync = 512;

// A file in WAL mode cannot be opened without the right to write to it. These two bytes of SQLite's header
// select the rollback journal, so that a backup can be read from anywhere.
void leave_wal_mode(int file, const std::string& action) {
  constexpr off_t kFormatVersionsAt = 18;
  if (pwrite(file, "\1\1", 2, kFormatVersionsAt) != 2) throw_system_failure(action);
}

// Filling the database's own disk would stop publishers, so that is not found out by trying.
void check_room_beside(const std::string& database_path, int file) {
  struct stat database{};
  struct stat backup{};
  struct statvfs disk{};
  if (stat(database_path.c_str(), &database) != 0 || fstat(file, &backup) != 0 || fstatvfs(file, &disk) != 0)
    return;
  const uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  if (database.st_dev != backup.st_dev || free_bytes > static_cast<uint64_t>(database.st_size)) return;
  throw Failure(concat("it would fill the database's disk, which has ", free_bytes,
                       " bytes free for a copy of ", database.st_size));
}

}  // namespace

BackupFile::BackupFile(std::string path, std::string database_path)
    : path_(std::move(path)), database_path_(std::move(database_path)), thread_([this] { run(); }) {}

BackupFile::~BackupFile() {
  abandon("the broker stopped");
  thread_.join();
}

BackupFile::State BackupFile::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void BackupFile::note_written(uint64_t pages) {
  const std::lock_guard lock(mutex_);
  written_pages_ = pages;
  changed_.notify_one();
}

void BackupFile::publish() {
  give(Order::publish, {});
}

void BackupFile::abandon(std::string reason) {
  give(Order::abandon, std::move(reason));
}

void BackupFile::give(Order order, std::string reason) {
  const std::lock_guard lock(mutex_);
  if (order_ != Order::none) return;
  order_ = order;
  reason_ = std::move(reason);
  changed_.notify_one();
}

void BackupFile::run() {
  pthread_setname_np(pthread_self(), "pssp-backup");
  std::string error;
  try {
    keep_file();
  } catch (const Failure& failure) {
    error = failure.what();
  }
  const std::lock_guard lock(mutex_);
  state_.phase = error.empty() ? Phase::published : Phase::failed;
  state_.error = std::move(error);
}

void BackupFile::keep_file() {
  store::Draft draft(path_);
  const std::string action = "cannot write " + printable(path_);
  // Opened before the first write, so that a sync reports every error.
  const UniqueFd file(open(draft.path().c_str(), O_WRONLY | O_CLOEXEC));
  if (!file) throw_system_failure(action);
  check_room_beside(database_path_, file.get());

  std::unique_lock lock(mutex_);
  state_ = {Phase::open, draft.path()};
  for (;;) {
    changed_.wait(lock, [this] {
      return order_ != Order::none || written_pages_ >= state_.synced_pages + kPagesPerSync;
    });
    if (order_ == Order::abandon) throw Failure(reason_);
    if (order_ == Order::publish) break;
    const uint64_t pages = written_pages_;
    lock.unlock();
    if (fdatasync(file.get()) != 0) throw_system_failure(action);
    lock.lock();
    state_.synced_pages = pages;
  }
  lock.unlock();
  leave_wal_mode(file.get(), action);
  if (fsync(file.get()) != 0) throw_system_failure(action);
  draft.publish();
}

}  // namespace pssp::recovery
