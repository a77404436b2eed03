#include "client/spool.h"

#include <sqlite3.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "client/errors.h"
#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/crypto/primitives.h"
#include "common/wire/frame.h"

namespace pssp::client {
namespace {

constexpr uint64_t kSpoolVersion = 1;
// An older client would misread kRowRetain, so a spool takes this format with its first retained message.
constexpr uint64_t kSpoolVersionWithFlags = 2;
constexpr uint64_t kRowHasHeaders = 1;
constexpr uint64_t kRowRetain = 2;
constexpr std::string_view kSpoolSchema = R"(
CREATE TABLE progress(producer_id TEXT NOT NULL, last_id INTEGER NOT NULL,
                      sent_through INTEGER NOT NULL);
CREATE TABLE messages(id INTEGER PRIMARY KEY, spooled_unix_ms INTEGER NOT NULL,
                      expiry_seconds INTEGER NOT NULL, has_headers INTEGER NOT NULL,
                      content BLOB NOT NULL);
)";

// Syncs the name of each new folder, or a power cut could take the whole spool.
void make_durable_directory(const std::filesystem::path& directory) {
  if (std::filesystem::is_directory(directory)) return;
  make_durable_directory(directory.parent_path());
  if (mkdir(directory.c_str(), 0700) != 0 && !std::filesystem::is_directory(directory)) {
    throw_system_failure(concat("cannot create ", printable(directory.string())));
  }
  sync_parent_directory(directory);
}

uint64_t integer_column(sqlite3_stmt* statement, int column) {
  return sqlite3_column_int64(statement, column);
}

std::string bytes_column(sqlite3_stmt* statement, int column) {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return {bytes, bytes + sqlite3_column_bytes(statement, column)};
}

// From the first parameter on.
void bind_integers(sqlite3_stmt* statement, std::initializer_list<uint64_t> values) {
  int parameter = 0;
  for (const uint64_t value : values) sqlite3_bind_int64(statement, ++parameter, static_cast<int64_t>(value));
}

}  // namespace

std::string random_producer_id() {
  return to_base64url(crypto::random_bytes(16));
}

void Spool::Closer::operator()(sqlite3* database) const {
  sqlite3_close(database);
}

void Spool::Closer::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

Spool::Spool(std::string directory) : directory_(std::move(directory)) {
  open();
  // In exclusive mode SQLite keeps its lock until the connection or the process ends.
  execute(
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
      "PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = 8388608;");
  const uint64_t version = integer_column(query_one_row("PRAGMA user_version").get(), 0);
  if (version == 0) {
    execute(concat("BEGIN;", kSpoolSchema, "PRAGMA user_version = ", kSpoolVersion,
                   "; INSERT INTO progress VALUES ('", random_producer_id(), "', 0, 0); COMMIT;"));
  } else if (version > kSpoolVersionWithFlags) {
    fail(concat("it has format ", version, ", and this client knows none above ", kSpoolVersionWithFlags));
  }
  has_flags_ = version == kSpoolVersionWithFlags;
  insert_ = prepare("INSERT INTO messages VALUES (?, ?, ?, ?, ?)");
  delete_ = prepare("DELETE FROM messages WHERE id <= ?");
  update_ = prepare("UPDATE progress SET last_id = ?, sent_through = ?, producer_id = ?");
  select_ = prepare("SELECT * FROM messages WHERE id > ? AND id <= ? ORDER BY id");
}

void Spool::open() {
  std::filesystem::path file;
  try {
    file = std::filesystem::absolute(directory_) / "spool.db";
    make_durable_directory(file.parent_path());
    for (const auto& entry : std::filesystem::directory_iterator(file.parent_path())) {
      if (entry.path().extension() == ".spool")
        throw Failure("it was written by the Node client, which has another format");
    }
  } catch (const std::runtime_error& error) {
    fail(error.what());
  }
  sqlite3* opened = nullptr;
  const int result = sqlite3_open_v2(
      file.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(opened);
  if (result != SQLITE_OK) fail_with_sqlite_error();
}

Spool::Progress Spool::read_progress() {
  const Statement row = query_one_row("SELECT * FROM progress");
  return {bytes_column(row.get(), 0), integer_column(row.get(), 1), integer_column(row.get(), 2)};
}

Spool::Totals Spool::read_totals() {
  const Statement row = query_one_row("SELECT count(*), sum(length(content)) FROM messages");
  const uint64_t messages = integer_column(row.get(), 0);
  return {messages, integer_column(row.get(), 1) + messages * kMessageOverheadBytes};
}

std::vector<Spool::Row> Spool::read(uint64_t after_id, uint64_t through_id, size_t max_bytes) {
  std::vector<Row> rows;
  sqlite3_stmt* select = select_.get();
  bind_integers(select, {after_id, through_id});
  for (size_t bytes = 0; bytes < max_bytes && step(select_); bytes += rows.back().counted_bytes()) {
    rows.push_back({.publish_id = integer_column(select, 0),
                    .spooled_unix_ms = integer_column(select, 1),
                    .expiry_seconds = static_cast<uint32_t>(integer_column(select, 2)),
                    .has_headers = (integer_column(select, 3) & kRowHasHeaders) != 0,
                    .content = bytes_column(select, 4),
                    .retain = (integer_column(select, 3) & kRowRetain) != 0});
    if (!wire::parse_content(rows.back().content, rows.back().has_headers)) fail("a message is damaged");
  }
  sqlite3_reset(select);
  return rows;
}

void Spool::commit(std::span<const Row> rows, const Progress& progress, uint64_t delete_through_id) {
  execute("BEGIN");
  if (!has_flags_ && std::any_of(rows.begin(), rows.end(), [](const Row& row) { return row.retain; }))
    allow_flags();
  bind_integers(delete_.get(), {delete_through_id});
  step(delete_);
  for (const Row& row : rows) {
    const uint64_t flags = (row.has_headers ? kRowHasHeaders : 0) | (row.retain ? kRowRetain : 0);
    bind_integers(insert_.get(), {row.publish_id, row.spooled_unix_ms, row.expiry_seconds, flags});
    sqlite3_bind_blob64(insert_.get(), 5, row.content.data(), row.content.size(), SQLITE_STATIC);
    step(insert_);
  }
  bind_integers(update_.get(), {progress.last_id, progress.sent_through});
  sqlite3_bind_text(update_.get(), 3, progress.producer_id.c_str(), -1, SQLITE_STATIC);
  step(update_);
  execute("COMMIT");
}

void Spool::allow_flags() {
  execute(concat("ALTER TABLE messages RENAME COLUMN has_headers TO flags; PRAGMA user_version = ",
                 kSpoolVersionWithFlags));
  has_flags_ = true;
}

void Spool::execute(const std::string& sql) {
  if (sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
    fail_with_sqlite_error();
}

Spool::Statement Spool::prepare(const std::string& sql) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v2(database_.get(), sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK)
    fail_with_sqlite_error();
  return Statement(prepared);
}

Spool::Statement Spool::query_one_row(const std::string& sql) {
  Statement statement = prepare(sql);
  if (!step(statement)) fail("a table is empty that should not be");
  return statement;
}

bool Spool::step(const Statement& statement) {
  const int result = sqlite3_step(statement.get());
  if (result == SQLITE_ROW) return true;
  if (result != SQLITE_DONE) fail_with_sqlite_error();
  sqlite3_reset(statement.get());
  return false;
}

void Spool::fail(std::string_view problem) const {
  throw Error(code::kSpoolFailed, concat("cannot use the spool in ", printable(directory_), ": ", problem));
}

void Spool::fail_with_sqlite_error() const {
  if (sqlite3_errcode(database_.get()) == SQLITE_BUSY) {
    throw Error(code::kSpoolInUse, concat("another client is using the spool in ", printable(directory_)));
  }
  fail(sqlite3_errmsg(database_.get()));
}

}  // namespace pssp::client
