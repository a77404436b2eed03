#include "broker/persistence/recovery/page_copy.h"

#include "common/base/text.h"

namespace pssp::recovery {

PageCopy::PageCopy(store::Database& source, std::string path) : path_(std::move(path)) {
  sqlite3* target = nullptr;
  int result = sqlite3_open_v2(path_.c_str(), &target, SQLITE_OPEN_READWRITE, nullptr);
  target_.reset(target);
  if (result != SQLITE_OK) fail(result);
  result = sqlite3_exec(target, "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=64",
                        nullptr, nullptr, nullptr);
  if (result != SQLITE_OK) fail(result);
  backup_.reset(sqlite3_backup_init(target, "main", source.handle(), "main"));
  if (!backup_) fail(sqlite3_errcode(target));
}

bool PageCopy::step(int pages) {
  const int result = sqlite3_backup_step(backup_.get(), pages);
  if (result != SQLITE_OK && result != SQLITE_DONE) fail(result);
  return result == SQLITE_DONE;
}

void PageCopy::fail(int result) const {
  throw Failure(concat("cannot copy the database to ", printable(path_), ": ",
                       result == SQLITE_FULL ? "its disk is full" : sqlite3_errstr(result)));
}

}  // namespace pssp::recovery
