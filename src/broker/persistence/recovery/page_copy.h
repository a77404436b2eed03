#pragma once

#include <memory>
#include <string>

#include "broker/persistence/store/database.h"

namespace pssp::recovery {

// SQLite's online backup of `source` into an empty file. It follows what that same connection commits between
// steps, so the result is the database as of the last step. It never syncs.
class PageCopy {
 public:
  // Everything here throws a plain Failure, and leaves the source as it was.
  PageCopy(store::Database& source, std::string path);

  // Outside any transaction. Returns whether the copy is complete; only destruction may then follow.
  bool step(int pages);

  // As of the last step.
  uint64_t pages_total() const { return sqlite3_backup_pagecount(backup_.get()); }
  uint64_t pages_done() const { return pages_total() - sqlite3_backup_remaining(backup_.get()); }

 private:
  [[noreturn]] void fail(int result) const;

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> target_{nullptr, sqlite3_close};
  std::unique_ptr<sqlite3_backup, int (*)(sqlite3_backup*)> backup_{nullptr, sqlite3_backup_finish};
};

}  // namespace pssp::recovery
