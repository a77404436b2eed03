#pragma once

#include <functional>
#include <optional>
#include <string>

#include "broker/persistence/recovery/backup_file.h"
#include "broker/persistence/recovery/page_copy.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/wire/error.h"

namespace pssp::recovery {

// Backs up a serving broker's database, one at a time. It belongs to the persistence thread, which gives it a
// step between commits. Whatever goes wrong with a backup ends that backup alone.
class Backup {
 public:
  // `save_progress` writes what is so far only in memory. It is called just before the last step.
  Backup(store::Database& database, std::function<void()> save_progress)
      : database_(database), save_progress_(std::move(save_progress)) {}

  // Returns the file's path.
  wire::OrError<std::string> start(const std::string& directory, const std::optional<std::string>& name,
                                   Now now);
  json::Object status() const;

  void step(Now now);
  Instant next_deadline() const { return file_ ? next_step_ : kNever; }

  // Removes an unfinished one.
  void stop();

 private:
  int pages_for_step();
  void copy_pages(const std::string& draft_path, int pages);
  void conclude(const std::string& error);

  store::Database& database_;
  std::function<void()> save_progress_;

  std::string path_;
  std::string error_;
  uint64_t pages_done_ = 0;
  uint64_t pages_total_ = 0;

  std::optional<BackupFile> file_;  // While one runs.
  std::optional<PageCopy> copy_;
  bool is_copying_ = false;
  Instant next_step_;
};

}  // namespace pssp::recovery
