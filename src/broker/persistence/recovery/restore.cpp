#include "broker/persistence/recovery/restore.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// An offset within one tail of this database's end, which the least leap takes past it. 0 if it cannot be
// read.
store::Offset offset_reached_by(const std::string& path) {
  store::Offset reached = 0;
  const auto note = [&](const Statement& row) {
    // These have no checksum, and a damaged one must not use up the numbers.
    if (row.integer(0) < json::kMaxInteger / 2) reached = std::max(reached, row.integer(0));
  };
  try {
    Source existing(path);
    existing.read("SELECT tail_offset FROM log_state", note);
    existing.read("SELECT durable_end FROM log_state", note);
    existing.read("SELECT max(first_offset) FROM log", note);
  } catch (const Failure&) {
    return 0;  // It is missing, beyond reading, or the very source, which counts anyway.
  }
  return reached;
}

}  // namespace

Restore::Restore(Source& backup, const std::string& sqlite_path, const std::string& actor)
    : path_(follow_links(sqlite_path)), draft_(path_ + ".restoring") {
  const Rebuilt rebuilt = rebuild(backup, {draft_.path(), true, offset_reached_by(path_), actor, "restore"});
  for (const Findings* findings : {&rebuilt.damage, &rebuilt.lost}) {
    if (findings->count() > 0)
      throw Failure(concat("nothing was restored, since this would be lost: ", findings->lines().front()));
  }
  leap_ = rebuilt.leap;
}

// The database comes last, so that no broker starts on half of it.
std::string Restore::finish() {
  std::string kept = set_aside();
  for (const char* suffix : {"-log", ""}) {
    if (rename((draft_.path() + suffix).c_str(), (path_ + suffix).c_str()) != 0)
      throw_system_failure("cannot create " + printable(path_ + suffix));
    sync_parent_directory(path_);
  }
  return kept;
}

// Wherever this is interrupted, the old database has its WAL and its folder beside it under one of its names.
std::string Restore::set_aside() const {
  const std::string wal = path_ + "-wal";
  const std::string folder = path_ + "-log";
  if (!path_exists(path_) && !path_exists(wal) && !path_exists(folder)) return {};
  const std::string kept = concat(path_, ".before-restore-", unix_milliseconds());
  const std::string action = concat("cannot keep the present database as ", printable(kept));
  const auto check = [&](int result) {
    if (result != 0 && errno != ENOENT) throw_system_failure(action);
    sync_parent_directory(kept);
  };
  check(link(wal.c_str(), (kept + "-wal").c_str()));
  check(link(path_.c_str(), kept.c_str()));
  check(rename(folder.c_str(), (kept + "-log").c_str()));
  check(unlink(path_.c_str()));
  check(unlink(wal.c_str()));
  return kept;
}

}  // namespace pssp::recovery
