#pragma once

#include <absl/container/flat_hash_map.h>

#include <concepts>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "broker/persistence/store/types.h"
#include "broker/persistence/store/vfs.h"
#include "common/base/file.h"

namespace pssp::store {

class Database;

// Binds as a blob, without a copy: the bytes outlive the Query.
struct Blob {
  std::string_view bytes;
};

// One use of a prepared statement. It is reset when this dies, which lets the WAL be reset too.
class Query {
 public:
  Query(Query&& other) noexcept;
  ~Query();

  // Moves to the next row, if there is one.
  bool next();
  uint64_t integer(int column) const;
  // Text or a blob, valid until next().
  std::string_view bytes(int column) const;
  std::string text(int column) const { return std::string(bytes(column)); }

 private:
  friend class Database;
  Query(Database& database, sqlite3_stmt* statement) : database_(database), statement_(statement) {}

  void bind(int index, int64_t value);
  void bind(int index, std::string_view text);
  void bind(int index, Blob blob);

  Database& database_;
  sqlite3_stmt* statement_;
};

// The one SQLite connection: WAL, synchronous=FULL, exclusive. Whatever fails throws StorageFull, Damage or
// StorageError.
class Database {
 public:
  // While this lives, what is deleted is not overwritten. For rows that are many and hold no message bytes.
  class PlainDeletion {
   public:
    explicit PlainDeletion(Database& database);
    PlainDeletion(const PlainDeletion&) = delete;
    PlainDeletion& operator=(const PlainDeletion&) = delete;
    ~PlainDeletion();

   private:
    Database& database_;
  };

  // Opens an existing file, and changes nothing in it before start_writing().
  Database(std::string path, const Options& options);
  ~Database();

  void start_writing();
  // From now on, what is deleted is overwritten with zeros. A migration would pay too much for that.
  void start_overwriting();

  // `sql` is a string literal: its address finds the prepared statement.
  template <typename... Arguments>
  Query query(const char* sql, const Arguments&... arguments) {
    Query query(*this, prepare(sql));
    [[maybe_unused]] int index = 0;
    (query.bind(++index, arguments), ...);
    return query;
  }

  // Returns the number of rows changed.
  template <typename... Arguments>
  int run(const char* sql, const Arguments&... arguments) {
    query(sql, arguments...).next();
    return sqlite3_changes(handle());
  }

  // The first column of the first row; 0 if there is none.
  template <typename... Arguments>
  uint64_t integer(const char* sql, const Arguments&... arguments) {
    Query result = query(sql, arguments...);
    return result.next() ? result.integer(0) : 0;
  }

  // Any number of statements, without parameters.
  void execute(const std::string& script);

  // Allocates the WAL and the reserve as far as the disk allows, so that they are there when it has filled
  // up.
  void preallocate();

  // Whether `bytes` can be stored without touching the reserve, after growing the file if need be. Whoever
  // adds data asks first; acknowledgements and deletions do not, and so live on the reserve when the disk is
  // full.
  bool make_room(size_t bytes);

  // Whether `bytes` would leave half of the reserve, for what may use it but can grow large.
  bool has_spare_reserve(size_t bytes) { return measure_free_bytes() >= options_.reserve_bytes / 2 + bytes; }

  // Syncs the WAL and copies it into the database. A full disk postpones the copying, and makes this false.
  bool checkpoint();
  void checkpoint_if_due();

  // Leaves nothing in either file that has been deleted since start_overwriting(). It stands still for a
  // checkpoint and for blanking the WAL, and needs no new room. False if the disk is full all the same.
  bool scrub();

  // Rewrites the file with its rows alone, and cuts it and the WAL down, so that nothing deleted is left in
  // either. It takes as long as the database is large, and gives up the reserve.
  void rewrite();

  // A clean stop. Returns whether the database file now needs nothing from its WAL, which only a full disk
  // prevents. Only destruction may follow.
  bool finish();

  sqlite3* handle() { return connection_.get(); }
  const std::string& path() const { return path_; }

 private:
  friend class Query;
  friend class Transaction;

  struct Closer {
    void operator()(sqlite3* connection) const { sqlite3_close(connection); }
    void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
  };

  sqlite3_stmt* prepare(const char* sql);
  void check(int result);
  void set_pragma(std::string_view name, std::string_view value, std::string_view reads_back_as);
  sqlite3_file& file(int which);
  uint64_t size_of(sqlite3_file& file);
  uint64_t measure_free_bytes();
  bool grow_by(uint64_t bytes);
  void sync_size();

  std::string path_;
  Options options_;
  Vfs vfs_;
  // Closing it drops the process's POSIX locks on the file, so it must outlive the connection.
  UniqueFd allocator_;
  std::unique_ptr<sqlite3, Closer> connection_;
  absl::flat_hash_map<const char*, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
  uint64_t page_bytes_ = 0;
  uint64_t wal_pages_ = 0;
  uint64_t free_bytes_at_least_ = 0;
  bool met_full_disk_ = false;
  bool is_overwriting_ = false;
};

// Rolls back unless committed. Memory that mirrors the database changes in after_commit(), so that a full
// disk leaves the two in agreement.
class Transaction {
 public:
  explicit Transaction(Database& database);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // They run in the order given.
  void after_commit(std::function<void()> action) { actions_.push_back(std::move(action)); }

  // When it returns, all of the transaction is on disk. A serving broker uses the Committer instead.
  void commit();
  // For the Committer, which syncs later. `first` runs ahead of the other actions.
  void commit_without_sync(std::function<void()> first);

 private:
  void run_actions();

  Database& database_;
  std::vector<std::function<void()>> actions_;
};

}  // namespace pssp::store
