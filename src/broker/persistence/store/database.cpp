#include "broker/persistence/store/database.h"

#include <fcntl.h>

#include <algorithm>
#include <system_error>

#include "broker/persistence/store/disk.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

constexpr uint64_t kWalHeaderBytes = 32;

}  // namespace

Query::Query(Query&& other) noexcept
    : database_(other.database_), statement_(std::exchange(other.statement_, nullptr)) {}

Query::~Query() {
  sqlite3_reset(statement_);
}

bool Query::next() {
  const int result = sqlite3_step(statement_);
  if (result == SQLITE_ROW) return true;
  if (result != SQLITE_DONE) database_.check(result);
  return false;
}

uint64_t Query::integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Query::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Query::bind(int index, int64_t value) {
  database_.check(sqlite3_bind_int64(statement_, index, value));
}

// For both, a null pointer would bind NULL.
void Query::bind(int index, std::string_view text) {
  const char* data = text.empty() ? "" : text.data();
  database_.check(sqlite3_bind_text(statement_, index, data, text.size(), SQLITE_TRANSIENT));
}

void Query::bind(int index, Blob blob) {
  const char* data = blob.bytes.empty() ? "" : blob.bytes.data();
  database_.check(sqlite3_bind_blob64(statement_, index, data, blob.bytes.size(), SQLITE_STATIC));
}

Database::Database(std::string path, const Options& options)
    : path_(std::move(path)), options_(options), vfs_(options.vfs) {
  const bool has_wal = path_exists(resolved_path(path_) + "-wal");
  sqlite3* connection = nullptr;
  const int result =
      sqlite3_open_v2(path_.c_str(), &connection,
                      SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE, vfs_.name());
  connection_.reset(connection);
  check(result);
  // A file that turns out not to be ours keeps its WAL as it is, and is not left with a new one.
  sqlite3_db_config(handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, static_cast<int>(has_wal), nullptr);
  set_pragma("locking_mode", "EXCLUSIVE", "exclusive");
}

Database::~Database() = default;

void Database::start_writing() {
  if (sqlite3_db_readonly(handle(), "main") != 0) {
    throw Failure(concat("cannot write to ", printable(path_), ": check its owner and mode"));
  }
  // Closing must not write, since it may follow a failed sync, and the WAL keeps its allocated blocks.
  sqlite3_db_config(handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  set_pragma("synchronous", "FULL", "2");
  set_pragma("journal_mode", "WAL", "wal");
  set_pragma("secure_delete", "OFF", "0");
  set_pragma("max_page_count", concat(Vfs::kMaxPages), concat(Vfs::kMaxPages));
  set_pragma("foreign_keys", "ON", "1");
  set_pragma("temp_store", "MEMORY", "2");
  // Enough for an ordinary commit; a larger one spills to the WAL. Messages have a cache of their own.
  set_pragma("cache_size", "-2560", "-2560");
  page_bytes_ = integer("PRAGMA page_size");
  sync_size();
  // Opened now, while there are descriptors to be had.
  if (options_.vfs == nullptr) {
    allocator_.reset(open(path_.c_str(), O_RDWR | O_CLOEXEC));
    if (!allocator_) throw_system_failure("cannot open " + printable(path_));
  }
  // This also turns off automatic checkpoints, which fail silently.
  const auto note_commit = [](void* context, sqlite3*, const char*, int wal_pages) {
    auto& self = *static_cast<Database*>(context);
    const uint64_t pages = wal_pages;
    const uint64_t written = pages > self.wal_pages_ ? pages - self.wal_pages_ : pages;
    self.free_bytes_at_least_ -= std::min(self.free_bytes_at_least_, written * self.page_bytes_);
    self.wal_pages_ = pages;
    return SQLITE_OK;
  };
  sqlite3_wal_hook(handle(), note_commit, this);
}

void Database::start_overwriting() {
  set_pragma("secure_delete", "ON", "1");
  is_overwriting_ = true;
}

Database::PlainDeletion::PlainDeletion(Database& database) : database_(database) {
  database_.execute("PRAGMA secure_delete=OFF");
}

Database::PlainDeletion::~PlainDeletion() {
  if (database_.is_overwriting_)
    sqlite3_exec(database_.handle(), "PRAGMA secure_delete=ON", nullptr, nullptr, nullptr);
}

// A misspelt or refused pragma succeeds, so each is read back.
void Database::set_pragma(std::string_view name, std::string_view value, std::string_view reads_back_as) {
  execute(concat("PRAGMA ", name, '=', value));
  std::string actual;
  const auto keep = [](void* out, int, char** values, char**) {
    *static_cast<std::string*>(out) = values[0];
    return SQLITE_OK;
  };
  check(sqlite3_exec(handle(), concat("PRAGMA ", name).c_str(), keep, &actual, nullptr));
  if (actual != reads_back_as) throw StorageError(concat("SQLite did not accept ", name, '=', value));
}

void Database::execute(const std::string& script) {
  check(sqlite3_exec(handle(), script.c_str(), nullptr, nullptr, nullptr));
}

sqlite3_stmt* Database::prepare(const char* sql) {
  auto& cached = statements_[sql];
  if (!cached) {
    sqlite3_stmt* statement = nullptr;
    check(sqlite3_prepare_v3(handle(), sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr));
    cached.reset(statement);
  }
  PSSP_CHECK(sqlite3_stmt_busy(cached.get()) == 0);
  return cached.get();
}

void Database::check(int result) {
  if (result == SQLITE_OK) return;
  const std::string name = printable(path_);
  switch (result & 0xff) {
    case SQLITE_FULL:
      met_full_disk_ = true;
      throw StorageFull(concat("the disk that holds ", name, " is full"));
    case SQLITE_CORRUPT:
      throw Damage(concat(name, " has a malformed page"));
    case SQLITE_NOTADB:
      throw StorageError(concat(name, " is not a PSSP database: check storage.sqlite_path"));
    case SQLITE_BUSY:
      throw StorageError(concat(name, " is open in another program: close that first"));
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN: {
      const int error = sqlite3_system_errno(handle());
      const char* action = result == SQLITE_IOERR_FSYNC      ? "sync"
                           : result == SQLITE_IOERR_WRITE    ? "write to"
                           : (result & 0xff) == SQLITE_IOERR ? "use"
                                                             : "open";
      throw StorageError(concat("cannot ", action, ' ', name, ": ",
                                error != 0 ? std::generic_category().message(error) : sqlite3_errstr(result),
                                " (SQLite code ", result, ')'));
    }
    default:
      throw StorageError(concat(name, ": ", sqlite3_errmsg(handle())));
  }
}

sqlite3_file& Database::file(int which) {
  sqlite3_file* file = nullptr;
  check(sqlite3_file_control(handle(), "main", which, static_cast<void*>(&file)));
  PSSP_CHECK(file != nullptr && file->pMethods != nullptr);
  return *file;
}

uint64_t Database::size_of(sqlite3_file& file) {
  sqlite3_int64 bytes = 0;
  check(file.pMethods->xFileSize(&file, &bytes));
  return bytes;
}

// Real zeros, since overwriting syncs twice as fast as filling an allocated hole. Recovery stops at them.
void Database::preallocate() {
  make_room(0);
  sqlite3_file& wal = file(SQLITE_FCNTL_JOURNAL_POINTER);
  const std::string zeros(64 * kKiB, '\0');
  try {
    uint64_t size = size_of(wal);
    if (size >= options_.wal_bytes) return;
    for (; size < options_.wal_bytes; size += zeros.size()) {
      check(wal.pMethods->xWrite(&wal, zeros.data(), zeros.size(), size));
    }
    check(wal.pMethods->xSync(&wal, SQLITE_SYNC_NORMAL));
  } catch (const StorageFull&) {
    return;  // The WAL has what there was.
  }
}

uint64_t Database::measure_free_bytes() {
  const uint64_t used = (integer("PRAGMA page_count") - integer("PRAGMA freelist_count")) * page_bytes_;
  const uint64_t allocated = size_of(file(SQLITE_FCNTL_FILE_POINTER));
  return allocated - std::min(allocated, used);
}

bool Database::grow_by(uint64_t bytes) {
  const uint64_t size = size_of(file(SQLITE_FCNTL_FILE_POINTER));
  const uint64_t whole_pages = (size + bytes + page_bytes_ - 1) / page_bytes_ * page_bytes_;
  if (!allocator_) {
    sqlite3_int64 hint = whole_pages;
    return sqlite3_file_control(handle(), "main", SQLITE_FCNTL_SIZE_HINT, &hint) == SQLITE_OK;
  }
  // Debian's SQLite answers that hint by writing to every block, so each would reach the disk twice.
  return posix_fallocate(allocator_.get(), size, whole_pages - size) == 0;
}

// Pages are allocated in the database file before they are committed to the WAL. Otherwise a full disk would
// block the checkpoint, then the WAL, and then even a deletion.
bool Database::make_room(size_t bytes) {
  const uint64_t needed = options_.reserve_bytes + bytes + bytes / 4;
  if (free_bytes_at_least_ >= needed) return true;
  free_bytes_at_least_ = measure_free_bytes();
  if (free_bytes_at_least_ >= needed) return true;
  const uint64_t ahead =
      std::min<uint64_t>(options_.growth_bytes, size_of(file(SQLITE_FCNTL_FILE_POINTER)) / 4);
  if (!grow_by(needed - free_bytes_at_least_ + ahead)) {
    // A failed allocation may have got part of the way.
    grow_by(needed - std::min(needed, measure_free_bytes()));
  }
  const uint64_t free_before = std::exchange(free_bytes_at_least_, measure_free_bytes());
  if (free_bytes_at_least_ > free_before) sync_size();
  return free_bytes_at_least_ >= needed;
}

// A commit may record the file's size, and SQLite calls the file malformed if a power loss then leaves it
// smaller.
void Database::sync_size() {
  sqlite3_file& database = file(SQLITE_FCNTL_FILE_POINTER);
  check(database.pMethods->xSync(&database, SQLITE_SYNC_NORMAL));
}

void Database::checkpoint_if_due() {
  if (met_full_disk_ || wal_pages_ * page_bytes_ >= options_.checkpoint_bytes) checkpoint();
}

bool Database::checkpoint() {
  met_full_disk_ = false;
  const int result = sqlite3_wal_checkpoint_v2(handle(), "main", SQLITE_CHECKPOINT_PASSIVE, nullptr, nullptr);
  if ((result & 0xff) == SQLITE_FULL) return false;
  check(result);
  wal_pages_ = 0;
  return true;
}

bool Database::scrub() {
  sqlite3_file& wal = file(SQLITE_FCNTL_JOURNAL_POINTER);
  const std::string zeros(64 * kKiB, '\0');
  std::string found = zeros;
  const auto blank = [&](uint64_t from, uint64_t end) {
    for (; from < end; from += zeros.size()) {
      const size_t bytes = std::min<uint64_t>(zeros.size(), end - from);
      check(wal.pMethods->xRead(&wal, found.data(), bytes, from));
      if (found.compare(0, bytes, zeros, 0, bytes) != 0)
        check(wal.pMethods->xWrite(&wal, zeros.data(), bytes, from));
    }
    check(wal.pMethods->xSync(&wal, SQLITE_SYNC_NORMAL));
  };
  try {
    // This makes SQLite start the WAL anew, while the Vfs keeps its blocks.
    check(sqlite3_wal_checkpoint_v2(handle(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr));
    wal_pages_ = 0;
    // The header goes first, or a power loss could leave some old frames valid, to be copied over newer
    // pages.
    blank(0, std::min(kWalHeaderBytes, size_of(wal)));
    blank(kWalHeaderBytes, size_of(wal));
  } catch (const StorageFull&) {
    return false;
  }
  // The pages in memory still have their unused space as it was, and would take it to the WAL again.
  sqlite3_db_release_memory(handle());
  return true;
}

void Database::rewrite() {
  execute("VACUUM");
  check(sqlite3_wal_checkpoint_v2(handle(), "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr));
  sqlite3_file& wal = file(SQLITE_FCNTL_JOURNAL_POINTER);
  check(Vfs::truncate(wal, 0));
  check(wal.pMethods->xSync(&wal, SQLITE_SYNC_NORMAL));
  check(Vfs::truncate(file(SQLITE_FCNTL_FILE_POINTER), integer("PRAGMA page_count") * page_bytes_));
  sync_size();
  wal_pages_ = free_bytes_at_least_ = 0;
}

bool Database::finish() {
  if (!checkpoint()) return false;
  // Without its header the WAL is inert, so it cannot harm a database file that is put in this one's place.
  sqlite3_file& wal = file(SQLITE_FCNTL_JOURNAL_POINTER);
  const std::array<char, kWalHeaderBytes> blank_header{};
  if (size_of(wal) < blank_header.size()) return true;
  check(wal.pMethods->xWrite(&wal, blank_header.data(), blank_header.size(), 0));
  // If even that finds no room, the WAL stays as it is, and merely repeats what the database file has.
  if (const int result = wal.pMethods->xSync(&wal, SQLITE_SYNC_NORMAL); result != SQLITE_FULL) check(result);
  return true;
}

Transaction::Transaction(Database& database) : database_(database) {
  database_.run("BEGIN");
}

Transaction::~Transaction() {
  // SQLite has already rolled back after some errors. A rollback writes nothing in WAL mode.
  if (sqlite3_get_autocommit(database_.handle()) == 0) {
    sqlite3_exec(database_.handle(), "ROLLBACK", nullptr, nullptr, nullptr);
  }
}

void Transaction::commit() {
  database_.run("COMMIT");
  run_actions();
}

void Transaction::commit_without_sync(std::function<void()> first) {
  actions_.insert(actions_.begin(), std::move(first));
  {
    const Vfs::PostponedSync postponed(database_.vfs_);
    database_.run("COMMIT");
  }
  run_actions();
}

void Transaction::run_actions() {
  for (const auto& action : std::exchange(actions_, {})) action();
}

}  // namespace pssp::store
