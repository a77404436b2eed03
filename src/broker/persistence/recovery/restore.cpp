#include "broker/persistence/recovery/restore.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "broker/persistence/recovery/page_copy.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// The last offset that a row of this database starts at, which the least leap takes past the row's end. 0 if
// it cannot be read.
store::Offset offset_reached_by(const std::string& path) {
  store::Offset reached = 0;
  const auto note = [&](const Statement& row) {
    // These have no checksum, and a damaged one must not use up the numbers.
    if (row.integer(0) < json::kMaxInteger / 2) reached = std::max(reached, row.integer(0));
  };
  try {
    Source existing(path);
    existing.read("SELECT tail_offset FROM log_state", note);
    existing.read("SELECT max(first_offset) FROM log", note);
  } catch (const Failure&) {
    return 0;  // It is missing or beyond reading, which is what a restore is for.
  }
  return reached;
}

}  // namespace

Restore::Restore(Source& backup, std::string sqlite_path)
    : backup_path_(backup.database().path()),
      sqlite_path_(std::move(sqlite_path)),
      draft_(sqlite_path_ + ".restoring") {
  PageCopy(backup.database(), draft_.path()).step(-1);
}

Restore::Result Restore::finish(const std::string& actor) {
  const uint64_t unix_ms = unix_milliseconds();
  // Its last checkpoint syncs the whole file.
  Result result{leap_and_close(draft_.path(), offset_reached_by(sqlite_path_),
                               {0, unix_ms, actor, "restore", backup_path_, "ok"})};
  result.kept_path = set_aside(unix_ms);
  if (rename(draft_.path().c_str(), sqlite_path_.c_str()) != 0) {
    throw_system_failure("cannot create " + printable(sqlite_path_));
  }
  sync_parent_directory(sqlite_path_);
  return result;
}

// Wherever this is interrupted, the database has its WAL beside it under whichever name it has.
std::string Restore::set_aside(uint64_t unix_ms) const {
  const std::string wal = sqlite_path_ + "-wal";
  if (!path_exists(sqlite_path_) && !path_exists(wal)) return {};
  const std::string kept = concat(sqlite_path_, ".before-restore-", unix_ms);
  const std::string action = concat("cannot keep the present database as ", printable(kept));
  const auto check = [&](int result) {
    if (result != 0 && errno != ENOENT) throw_system_failure(action);
    sync_parent_directory(kept);
  };
  check(link(wal.c_str(), (kept + "-wal").c_str()));
  check(link(sqlite_path_.c_str(), kept.c_str()));
  check(unlink(sqlite_path_.c_str()));
  check(unlink(wal.c_str()));
  return kept;
}

}  // namespace pssp::recovery
