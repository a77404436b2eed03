#include "broker/persistence/store/migration.h"

#include <filesystem>

#include "broker/persistence/store/committer.h"
#include "broker/persistence/store/message_mover.h"
#include "broker/persistence/store/schema.h"
#include "broker/persistence/store/schema_two.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

// A row's header is that much longer in a file, with its entry in the layout.
constexpr uint64_t kGrowthPerRowBytes = 24;
constexpr uint64_t kMigrationSlackBytes = 16 * kMiB;
// This empty table exists from the switch until the database file has been rewritten.
constexpr std::string_view kRewriteDueTable = "rewrite_due";

// Serving a backup as it is would give offsets and sequences a second time.
void refuse_backup(Database& database) {
  if (!has_table(database, "log")) return;
  throw Failure(concat(printable(database.path()),
                       " is a backup or a salvaged file, and was left untouched: move it elsewhere, and run "
                       "pssp-broker restore --from with it"));
}

// Files are discarded only under a stamp that has this database's key, and has counted no commit. A copy of
// the database that was taken before the switch has the key too.
void refuse_foreign_folder(Database& database, const Disk& disk, const Disk::Listing& listing) {
  if (listing.files.empty()) return;
  if (has_table(database, "log_key_copy") &&
      read_stamp(listing.stamp, LogKey{database.integer("SELECT log_key FROM log_key_copy")}) == 0) {
    return;
  }
  throw Failure(concat(printable(database.path()), " is from an earlier release, but the folder ",
                       printable(disk.folder()),
                       " holds the messages of another database. Both were left untouched: put that database "
                       "back and use pssp-broker restore, or move the folder away"));
}

uint64_t room_needed(Database& database) {
  const uint64_t pages = database.integer("PRAGMA page_count") - database.integer("PRAGMA freelist_count");
  return pages * database.integer("PRAGMA page_size") +
         database.integer("SELECT count(*) FROM log") * kGrowthPerRowBytes + kMigrationSlackBytes;
}

[[noreturn]] void throw_no_room(Database& database, uint64_t needed_bytes) {
  throw Failure(concat("moving the messages of ", printable(database.path()),
                       " to this release's format needs ", (needed_bytes + kMiB - 1) / kMiB,
                       " MiB free on its disk for a while. It is still as the earlier release left it: make "
                       "room, and start again"));
}

// The files of an earlier attempt count as room, since they are about to go.
bool has_room(const Disk& disk, const Disk::Listing& listing, uint64_t needed_bytes) {
  std::error_code unknown;
  uint64_t room = std::filesystem::space(parent_directory(disk.folder()), unknown).available;
  for (const auto& [file, bytes] : listing.files) room += bytes;
  return unknown || room >= needed_bytes;
}

void remove_all_files(Disk& disk) {
  const Disk::Listing listing = disk.list().value_or(Disk::Listing());
  for (const auto& [file, bytes] : listing.files) disk.remove(file);
  while (!disk.is_idle()) disk.wait();
}

// A killed process may have left a commit unsynced, and nothing may be built on that.
void start_writing_durably(Database& database) {
  database.start_writing();
  database.checkpoint();
}

LogKey prepare_folder(Database& database, Disk& disk, const Disk::Listing& listing) {
  Transaction transaction(database);
  const LogKey key = choose_log_key(database);
  transaction.commit();
  remove_all_files(disk);
  // Files that a crash may bring back must keep their stamp, which a torn write could destroy.
  if (listing.files.empty() && !disk.create_folder(make_stamp(key, 0)))
    throw StorageFull("no room for a folder");
  return key;
}

void migrate_messages(Database& database, Disk& disk, const Disk::Listing& listing, const Options& options) {
  const uint64_t needed_bytes = room_needed(database);
  if (options.disk == nullptr && !has_room(disk, listing, needed_bytes))
    throw_no_room(database, needed_bytes);
  log::info("moving the messages to the log's folder", {{"folder", disk.folder()}});
  try {
    start_writing_durably(database);
    const LogKey key = prepare_folder(database, disk, listing);
    const FileId first_file = listing.files.empty() ? 1 : listing.files.rbegin()->first + 1;
    // Once the commit has been tried the files stay, since one that fails may still be in the WAL.
    migrate(database, kFirstVersionWithFolder, [&] {
      try {
        move_messages(database, disk, key, first_file, options);
      } catch (const StorageFull&) {
        remove_all_files(disk);
        throw;
      }
      database.execute(
          concat("UPDATE log_state SET has_folder = 1; CREATE TABLE ", kRewriteDueTable, " (x)"));
    });
  } catch (const StorageFull&) {
    throw_no_room(database, needed_bytes);
  }
}

// A database without messages gets its folder when it first serves, like a new one.
void migrate_from_schema_two(Database& database, Disk& disk, const Disk::Listing& listing,
                             const Options& options) {
  if (schema_two::has_lost_commits(database))
    throw Damage(
        concat("the write-ahead log of ", printable(database.path()), " has commits behind a bad frame"));
  if (database.integer("SELECT EXISTS (SELECT 1 FROM segments UNION ALL SELECT 1 FROM log UNION ALL "
                       "SELECT 1 FROM carried)") != 0) {
    return migrate_messages(database, disk, listing, options);
  }
  start_writing_durably(database);
  // Its free pages may still have the bytes of removed messages.
  migrate(database, kFirstVersionWithFolder,
          [&] { database.execute(concat("CREATE TABLE ", kRewriteDueTable, " (x)")); });
}

void rewrite_if_due(Database& database) {
  if (!has_table(database, kRewriteDueTable)) return;
  try {
    database.rewrite();
    database.execute(concat("DROP TABLE ", kRewriteDueTable));
  } catch (const StorageFull&) {
    log::warning("the disk is full, so the database file keeps its old size until the next start");
  }
}

}  // namespace

void bring_up_to_date(Database& database, Disk& disk, const Options& options) {
  check_schema(database);
  const uint64_t version = database.integer("PRAGMA user_version");
  Disk::Listing listing;
  if (version >= kFirstVersionWithFolder) {
    refuse_backup(database);
  } else {
    listing = disk.list().value_or(Disk::Listing());
    refuse_foreign_folder(database, disk, listing);
  }

  if (version == kFirstVersionWithLog) {
    migrate_from_schema_two(database, disk, listing, options);
  } else {
    database.start_writing();
  }
  migrate(database);
  rewrite_if_due(database);
}

}  // namespace pssp::store
