#pragma once

#include <functional>
#include <string>

#include "broker/persistence/recovery/snapshot.h"
#include "broker/persistence/store/draft.h"

namespace pssp::recovery {

// About as large as a backup of the store will be.
uint64_t expected_backup_bytes(store::Store& store);

// A backup in the making: one SQLite file with the database's tables, and the rows of its messages in one
// more table. It is written afresh, so it has nothing that was removed or erased. Everything here waits for
// the backup's disk, and throws a Failure.
class BackupFile {
 public:
  // Hears the size so far whenever that much is synced. It may sleep, or throw a Failure to end the backup.
  using Progress = std::function<void(uint64_t bytes)>;

  explicit BackupFile(const std::string& path);

  // Filling the database's own disk would stop publishers, so that is not found out by trying.
  void check_room_beside(const std::string& database_path, uint64_t bytes) const;
  // All that a database needs which holds its own rows.
  void copy_tables(sqlite3* database, const Progress& progress);
  // The tables, then the rows. Returns whether all rows were sound; the others are left out.
  bool copy(const Snapshot& snapshot, const Progress& progress);
  // Syncs it and gives it its name.
  void publish();

 private:
  void check(int result) const;
  void execute(sqlite3* connection, const char* script) const;
  // Syncs and reports, if enough has been written since the last time.
  void sync_if_due(const Progress& progress);

  std::string action_;
  store::Draft draft_;
  UniqueFd file_;  // Opened before the first write, so that a sync reports every error.
  uint64_t synced_bytes_ = 0;
};

}  // namespace pssp::recovery
