#pragma once

#include <functional>
#include <memory>
#include <string>

#include "broker/persistence/store/schema.h"

// Checking, salvaging, backing up and restoring a database (docs/recovery.md).
namespace pssp::recovery {

// A statement whose text is made at run time, and whose errors are the caller's to judge.
class Statement {
 public:
  Statement(store::Database& database, const std::string& sql);

  // SQLite's primary result code. A statement that could not be prepared fails here.
  int step();
  // Starts again, with this for its one parameter.
  void restart(int64_t parameter);

  uint64_t integer(int column) const { return sqlite3_column_int64(get(), column); }
  std::string_view bytes(int column) const;
  sqlite3_stmt* get() const { return statement_.get(); }

 private:
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, sqlite3_finalize};
};

// The file that `path` leads to through any symbolic links, which need not exist. A database's WAL and folder
// lie beside that file.
std::string follow_links(const std::string& path);

// A database or a backup that may be damaged, and is only read. A database's WAL and folder are read with it,
// and stay as they are.
class Source {
 public:
  using Visitor = std::function<void(const Statement&)>;

  // Throws a Failure if the file is missing, in use, not ours or from a newer release.
  explicit Source(const std::string& path);

  store::Database& database() { return database_; }
  // As it was given.
  const std::string& path() const { return path_; }
  uint64_t version() const { return version_; }
  // The first schema had principals alone.
  bool has_log() const { return version_ >= store::kFirstVersionWithLog; }
  bool is_schema_two() const { return version_ == store::kFirstVersionWithLog; }
  // Otherwise its messages are in its table `log`, as in every backup and in schema 2.
  bool uses_folder() const { return uses_folder_; }

  // Visits `rowid, columns` of each row that can be read, in order, and reads on beyond broken pages.
  // `on_break` is called wherever rows were passed over.
  void scan(std::string_view table, std::string_view columns, const Visitor& visit,
            const std::function<void()>& on_break);

  // Visits the rows of a query, and returns whether it reached their end.
  bool read(const std::string& sql, const Visitor& visit);

 private:
  std::string path_;
  store::Database database_;
  uint64_t version_ = 0;
  bool uses_folder_ = false;
};

}  // namespace pssp::recovery
