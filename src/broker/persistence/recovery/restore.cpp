#include "broker/persistence/recovery/restore.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// What must outlive the database that is replaced.
struct Legacy {
  // Within one tail of its end, which the least leap takes past it. 0 if it cannot be read.
  store::Offset reached = 0;
  std::vector<RecordedErasure> erasures;
  bool has_all_erasures = true;
};

Legacy legacy_of(const std::string& path, const Source& backup) {
  Legacy legacy;
  std::error_code unknown;
  if (!path_exists(path) || std::filesystem::equivalent(path, backup.path(), unknown)) return legacy;
  const auto note = [&](const Statement& row) {
    // These have no checksum, and a damaged one must not use up the numbers.
    if (row.integer(0) < json::kMaxInteger / 2) legacy.reached = std::max(legacy.reached, row.integer(0));
  };
  try {
    Source existing(path);
    existing.read("SELECT tail_offset FROM log_state", note);
    existing.read("SELECT durable_end FROM log_state", note);
    existing.read("SELECT max(first_offset) FROM log", note);
    Findings damage;
    legacy.erasures = read_erasures(existing, damage);
    legacy.has_all_erasures = damage.count() == 0;
  } catch (const Failure&) {
    legacy.has_all_erasures = false;  // It is beyond reading.
  }
  return legacy;
}

}  // namespace

Restore::Restore(Source& backup, const std::string& sqlite_path, const std::string& actor)
    : path_(follow_links(sqlite_path)), draft_(path_ + ".restoring") {
  Legacy legacy = legacy_of(path_, backup);
  const Rebuilt rebuilt =
      rebuild(backup, {draft_.path(), true, legacy.reached, actor, "restore", std::move(legacy.erasures)});
  for (const Findings* findings : {&rebuilt.damage, &rebuilt.lost}) {
    if (findings->count() > 0)
      throw Failure(concat("nothing was restored, since this would be lost: ", findings->lines().front()));
  }
  leap_ = rebuilt.leap;
  repeated_erasures_ = rebuilt.repeated_erasures;
  knows_all_erasures_ = legacy.has_all_erasures;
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
