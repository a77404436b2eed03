#pragma once

#include <memory>
#include <string>
#include <thread>

#include "broker/persistence/recovery/snapshot.h"
#include "common/base/clock.h"

namespace pssp::recovery {

// Makes a serving broker's BackupFile on a thread of its own. Its owner waits for that thread only for a
// stated time, so a disk that hangs holds up nothing else.
class BackupThread {
 public:
  enum class Phase { checking_name, creating, awaiting_snapshot, copying, publishing, published, failed };

  struct State {
    Phase phase = Phase::checking_name;
    bool is_name_taken = false;
    bool lacks_rows = false;  // They are damaged in the database.
    uint64_t synced_bytes = 0;
    std::string error;

    bool has_ended() const { return phase >= Phase::published; }
  };

  // `expected_bytes` is about how large the backup will be. Throws std::system_error.
  BackupThread(std::string path, std::string database_path, uint64_t expected_bytes);
  BackupThread(const BackupThread&) = delete;
  BackupThread& operator=(const BackupThread&) = delete;
  // Abandons the backup, and leaves the thread behind if it does not end soon.
  ~BackupThread();

  State state() const;
  // The state once it has reached `phase`, or at the time limit.
  State wait_for(Phase phase, Duration limit) const;

  void give(Snapshot snapshot);
  // Unless the file is already being published, the thread removes it, and no longer relies on the log's
  // files.
  void abandon(std::string reason);

 private:
  class Work;

  std::shared_ptr<Work> work_;  // Shared with the thread, which may outlive this object.
  std::thread thread_;
};

}  // namespace pssp::recovery
