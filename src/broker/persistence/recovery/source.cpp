#include "broker/persistence/recovery/source.h"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "common/base/text.h"

namespace pssp::recovery {
namespace {

bool can_start_at(Statement& rows, int64_t key) {
  rows.restart(key);
  const int result = rows.step();
  return result == SQLITE_ROW || result == SQLITE_DONE;
}

// The first key from `key` on at which reading works again. The stride grows slowly, so that sound pages
// between two broken ones are not leapt over.
std::optional<int64_t> next_readable_key(Statement& rows, int64_t key) {
  int64_t bad = key - 1;
  for (int64_t stride = 1; !can_start_at(rows, key); stride += 1 + stride / 16) {
    if (key > INT64_MAX / 2) return std::nullopt;
    bad = std::exchange(key, key + stride);
  }
  while (key - bad > 1) {
    const int64_t middle = bad + (key - bad) / 2;
    (can_start_at(rows, middle) ? key : bad) = middle;
  }
  return key;
}

}  // namespace

Statement::Statement(store::Database& database, const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  sqlite3_prepare_v2(database.handle(), sql.c_str(), -1, &statement, nullptr);
  statement_.reset(statement);
}

int Statement::step() {
  return statement_ ? sqlite3_step(get()) & 0xff : SQLITE_ERROR;
}

void Statement::restart(int64_t parameter) {
  if (!statement_) return;
  sqlite3_reset(get());
  sqlite3_bind_int64(get(), 1, parameter);
}

std::string_view Statement::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(get(), column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(get(), column))};
}

std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;  // As many as the kernel follows.
  std::string followed = path;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code is_no_link;
    const std::string target = std::filesystem::read_symlink(followed, is_no_link);
    if (is_no_link) return followed;
    followed = resolve_beside(followed, target);
  }
  throw_system_failure("cannot open " + printable(path), ELOOP);
}

Source::Source(const std::string& path) : path_(path), database_(follow_links(path), {}) {
  // Despite its name, writable_schema is what lets SQLite read a file that was cut short.
  database_.execute("PRAGMA query_only=ON; PRAGMA writable_schema=ON; PRAGMA cell_size_check=ON");
  store::check_schema(database_);
  version_ = database_.integer("PRAGMA user_version");
  uses_folder_ = version_ >= store::kFirstVersionWithFolder && !store::has_table(database_, "log");
}

void Source::scan(std::string_view table, std::string_view columns, const Visitor& visit,
                  const std::function<void()>& on_break) {
  Statement rows(database_,
                 concat("SELECT rowid, ", columns, " FROM \"", table, "\" WHERE rowid >= ? ORDER BY rowid"));
  for (std::optional<int64_t> from = 0; from;) {
    rows.restart(*from);
    int64_t last = *from;
    int result = SQLITE_OK;
    while ((result = rows.step()) == SQLITE_ROW) {
      last = static_cast<int64_t>(rows.integer(0));
      visit(rows);
    }
    if (result == SQLITE_DONE) return;
    on_break();
    if (last > INT64_MAX / 2) return;
    from = next_readable_key(rows, std::max(last, *from) + 1);
  }
}

bool Source::read(const std::string& sql, const Visitor& visit) {
  Statement rows(database_, sql);
  int result = SQLITE_OK;
  while ((result = rows.step()) == SQLITE_ROW) visit(rows);
  return result == SQLITE_DONE;
}

}  // namespace pssp::recovery
