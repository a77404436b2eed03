#include "broker/persistence/recovery/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <exception>

#include "broker/persistence/recovery/log_builder.h"
#include "broker/persistence/recovery/row_scan.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// Little at a time, since a commit queues behind this sync when both are on one disk.
constexpr uint64_t kBytesPerSync = 256 * kKiB;
constexpr int kInstructionsPerLook = 1000;

using OwnedStatement = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

// Null if the row can be copied as it is.
std::optional<store::Row> blank_erased(const RowScan::Found& found, store::ErasureSet& erasures,
                                       store::LogKey key) {
  const store::RowPtr row = erasures.empty() ? nullptr : store::Row::parse(found.bytes, key);
  std::optional<store::Row> blanked = row ? erasures.blank(*row) : std::nullopt;
  if (blanked) blanked->finish(found.header.segment, key);
  return blanked;
}

}  // namespace

// SQLite adds a little to each row and each page.
uint64_t expected_backup_bytes(store::Store& store) {
  store::Database& database = store.database;
  const uint64_t pages = database.integer("PRAGMA page_count") - database.integer("PRAGMA freelist_count");
  return pages * database.integer("PRAGMA page_size") + store.log.bytes() + store.log.bytes() / 16;
}

BackupFile::BackupFile(const std::string& path)
    : action_("cannot write " + printable(path)),
      draft_(path),
      file_(open(draft_.path().c_str(), O_WRONLY | O_CLOEXEC)) {
  if (!file_) throw_system_failure(action_);
}

void BackupFile::check_room_beside(const std::string& database_path, uint64_t bytes) const {
  struct stat database{};
  struct stat backup{};
  struct statvfs disk{};
  if (stat(database_path.c_str(), &database) != 0 || fstat(file_.get(), &backup) != 0 ||
      fstatvfs(file_.get(), &disk) != 0) {
    return;
  }
  const uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
  if (database.st_dev != backup.st_dev || free_bytes > bytes) return;
  throw Failure(concat("it would fill the database's disk, which has ", free_bytes,
                       " bytes free for a copy of ", bytes));
}

void BackupFile::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_DONE) return;
  if ((result & 0xff) == SQLITE_CORRUPT) throw store::Damage("a page is malformed");
  throw Failure(
      concat(action_, ": ", (result & 0xff) == SQLITE_FULL ? "its disk is full" : sqlite3_errstr(result)));
}

void BackupFile::execute(sqlite3* connection, const char* script) const {
  check(sqlite3_exec(connection, script, nullptr, nullptr, nullptr));
}

void BackupFile::sync_if_due(const Progress& progress) {
  struct stat status{};
  if (fstat(file_.get(), &status) != 0) throw_system_failure(action_);
  const uint64_t bytes = status.st_size;
  if (bytes < synced_bytes_ + kBytesPerSync) return;
  if (fdatasync(file_.get()) != 0) throw_system_failure(action_);
  // Nobody is about to read it, and it would push more useful pages out of the cache.
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
  synced_bytes_ = bytes;
  progress(bytes);
}

// The result is not in WAL mode, so it can be read from where it cannot be written.
void BackupFile::copy_tables(sqlite3* database, const Progress& progress) {
  // An exception must not pass through SQLite.
  std::exception_ptr interruption;
  std::function<int()> look = [&] {
    try {
      sync_if_due(progress);
    } catch (const Failure&) {
      interruption = std::current_exception();
    }
    return interruption ? 1 : 0;
  };
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(database, "VACUUM INTO ?", -1, &prepared, nullptr));
  const OwnedStatement vacuum(prepared, sqlite3_finalize);
  // SQLite would take a name that starts with "file:" for a URI.
  const std::string path = concat(draft_.path().starts_with('/') ? "" : "./", draft_.path());
  check(sqlite3_bind_text(prepared, 1, path.c_str(), -1, SQLITE_TRANSIENT));
  sqlite3_progress_handler(
      database, kInstructionsPerLook,
      [](void* call) { return (*static_cast<std::function<int()>*>(call))(); }, &look);
  const int result = sqlite3_step(prepared);
  sqlite3_progress_handler(database, 0, nullptr, nullptr);
  if (interruption) std::rethrow_exception(interruption);
  check(result);
}

bool BackupFile::copy(const Snapshot& snapshot, const Progress& progress) {
  execute(
      snapshot.tables.get(),
      "PRAGMA cache_size=-256; DELETE FROM layouts; DELETE FROM tails; UPDATE log_state SET has_folder = 0");
  execute(snapshot.tables.get(), kCreateRowTable);
  copy_tables(snapshot.tables.get(), progress);

  sqlite3* opened = nullptr;
  const int result = sqlite3_open_v2(draft_.path().c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
  const Connection output(opened, sqlite3_close);
  check(result);
  execute(opened, "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-128; BEGIN");
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(opened, "INSERT INTO log VALUES (?, ?)", -1, &prepared, nullptr));
  const OwnedStatement insert(prepared, sqlite3_finalize);

  store::ErasureSet erasures;
  for (const store::Erasure& erasure : snapshot.pending_erasures) erasures.add(erasure);
  bool is_whole = true;
  uint64_t bytes_since_look = 0;
  for (const Snapshot::Extent& extent : snapshot.extents) {
    uint64_t row_bytes = 0;
    RowScan scan(snapshot.folder, extent.file, snapshot.key, 0, extent.bytes);
    while (const std::optional<RowScan::Found> row = scan.next()) {
      if (row->header.is_trailer() || !extent.offsets.holds(row->header.first_offset)) continue;
      const std::optional<store::Row> blanked = blank_erased(*row, erasures, snapshot.key);
      const std::string_view bytes = blanked ? blanked->bytes() : row->bytes;
      check(sqlite3_bind_int64(prepared, 1, static_cast<int64_t>(row->header.first_offset)));
      check(sqlite3_bind_blob64(prepared, 2, bytes.data(), bytes.size(), SQLITE_STATIC));
      check(sqlite3_step(prepared));
      check(sqlite3_reset(prepared));
      row_bytes += row->bytes.size();
      bytes_since_look += row->bytes.size();
      if (bytes_since_look < kBytesPerSync / 4) continue;
      bytes_since_look = 0;
      sync_if_due(progress);
    }
    is_whole &= row_bytes == extent.row_bytes;
  }
  execute(opened, "COMMIT");
  return is_whole;
}

void BackupFile::publish() {
  if (fsync(file_.get()) != 0) throw_system_failure(action_);
  draft_.publish();
}

}  // namespace pssp::recovery
