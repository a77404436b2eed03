#include "broker/persistence/recovery/offline_backup.h"

#include "broker/persistence/recovery/backup_file.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/schema_two.h"

namespace pssp::recovery {

bool back_up_offline(const std::string& sqlite_path, const std::string& output_path) {
  const BackupFile::Progress nobody_waits = [](uint64_t /*bytes*/) {};
  BackupFile file(output_path);
  bool is_whole = true;
  if (Source(sqlite_path).uses_folder()) {
    store::Store store(sqlite_path, {});
    file.check_room_beside(sqlite_path, expected_backup_bytes(store));
    is_whole = file.copy(SnapshotTaker(store).finish(), nobody_waits);
    store.wait_until_idle();
    store.database.finish();
  } else {
    store::Database database(follow_links(sqlite_path), {});
    if (store::schema_two::has_lost_commits(database)) throw store::Damage("a frame of the write-ahead log");
    file.copy_tables(database.handle(), nobody_waits);
  }
  file.publish();
  return is_whole;
}

}  // namespace pssp::recovery
