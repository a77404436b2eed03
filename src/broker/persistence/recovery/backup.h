#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "broker/persistence/recovery/backup_thread.h"
#include "broker/persistence/recovery/snapshot.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/wire/error.h"

namespace pssp::recovery {

// Backs up a serving broker's store, one at a time. It belongs to the persistence thread, which gives it a
// step between commits: first to take a Snapshot, then to watch over the BackupThread that writes the file.
// Whatever goes wrong with a backup ends that backup alone.
class Backup {
 public:
  // A backup whose disk has taken nothing for this long has failed.
  static constexpr auto kLongestStall = std::chrono::seconds(60);

  // `save_progress` commits what is so far only in memory. It is called just before the snapshot's moment.
  Backup(store::Store& store, std::function<void()> save_progress)
      : store_(store), save_progress_(std::move(save_progress)) {}

  // Returns the file's path.
  wire::OrError<std::string> start(const std::string& directory, const std::optional<std::string>& name,
                                   Now now);
  json::Object status() const;

  void step(Now now, store::Budget& budget);
  Instant next_deadline() const { return is_running_ ? next_step_ : kNever; }

  // Removes an unfinished one.
  void stop();

 private:
  void take_snapshot(store::Budget& budget);
  // Empty unless the backup has to be given up.
  std::string reason_to_give_up(Now now, const BackupThread::State& state);
  void give_up(const std::string& reason);
  void conclude(const std::string& error);

  store::Store& store_;
  std::function<void()> save_progress_;

  std::string path_;
  std::string error_;
  bool is_incomplete_ = false;  // It lacks messages that are damaged.
  uint64_t pages_done_ = 0;
  uint64_t pages_total_ = 0;

  bool is_running_ = false;
  std::unique_ptr<BackupThread> thread_;  // It stays after a backup that was given up, until it has ended.
  std::optional<SnapshotTaker> taker_;
  std::optional<store::LogFiles::Pin> pin_;  // While the thread reads the snapshot's files.
  Instant next_step_;
  std::pair<BackupThread::Phase, uint64_t> last_progress_;
  Instant last_progress_at_;
};

// Like "pssp-20270131T020000.123Z.db".
std::string backup_name_for(Now now);

}  // namespace pssp::recovery
