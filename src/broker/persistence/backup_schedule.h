#pragma once

#include <future>
#include <string>

#include "broker/config/config.h"
#include "broker/messages/storage_stats.h"
#include "broker/persistence/recovery/backup.h"

namespace pssp::persistence {

// Starts the backups that [backups] asks for, prunes them, and reports when the last good backup of any kind
// was made. The files are its only memory, so a restart neither repeats a backup nor postpones one.
class BackupSchedule {
 public:
  // When the newest backups in the folder were finished, in Unix milliseconds. 0 if there is none.
  struct Shelf {
    uint64_t scheduled_unix_ms = 0;
    uint64_t any_unix_ms = 0;
    std::string error;
  };

  // What a visit to the folder deletes.
  struct Chores {
    bool removes_drafts = false;  // Those of scheduled backups that a crash cut short.
    std::string just_made;        // A good backup, after which the oldest are pruned.
    std::string superseded;       // An incomplete backup that a newer one replaces.
  };

  BackupSchedule(recovery::Backup& backup, messages::StorageStats& stats) : backup_(backup), stats_(stats) {}

  // It asks for no turn of its own, since the persistence thread takes several a second anyway.
  void step(const config::Config& config, Now now);

 private:
  // The backups' disk may be slow or gone, so a thread of its own lists the folder and does the chores.
  void visit_folder(const config::Config& config, Chores chores);
  void take_shelf(Now now);
  void follow_backup(const config::Config& config, Now now);
  void start(const config::Config& config, Now now);

  recovery::Backup& backup_;
  messages::StorageStats& stats_;
  Instant next_step_;
  Instant next_attempt_;  // After a failure.
  bool has_visited_ = false;
  bool is_running_ = false;   // As last seen.
  std::future<Shelf> shelf_;  // Valid while a visit is under way.
  uint64_t last_scheduled_unix_ms_ = 0;
  std::string own_path_;         // Of the last backup that the schedule started.
  std::string incomplete_path_;  // Of the last scheduled backup that lacks damaged messages.
  std::string finished_path_;    // Of the last backup whose end it has seen.
};

}  // namespace pssp::persistence
