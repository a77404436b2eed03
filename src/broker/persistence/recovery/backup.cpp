#include "broker/persistence/recovery/backup.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <system_error>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/error.h"

namespace pssp::recovery {
namespace {

constexpr size_t kMaxBackupNameBytes = 100;
// A step copies this many and as many as the database has grown by, so it gains on any publisher.
constexpr uint64_t kPagesGainedPerStep = 64;
constexpr uint64_t kMaxPagesPerStep = 2048;
// Copying waits for the disk here, long before the kernel would make a write wait.
constexpr uint64_t kMaxUnsyncedPages = 4096;
constexpr auto kPollInterval = std::chrono::milliseconds(2);
constexpr int kAllPages = -1;

bool is_valid_backup_name(std::string_view name) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '_' || c == '-';
  };
  // Those are the names of the files that lie beside a database.
  constexpr std::array kTakenEndings = {"-wal", "-shm", "-journal", ".draft", ".lock"};
  return !name.empty() && name.size() <= kMaxBackupNameBytes && name[0] != '.' && name[0] != '-' &&
         std::all_of(name.begin(), name.end(), is_allowed) &&
         std::none_of(kTakenEndings.begin(), kTakenEndings.end(),
                      [name](const char* ending) { return name.ends_with(ending); });
}

std::string backup_name_for(Now now) {
  const auto seconds = static_cast<time_t>(now.unix_ms() / 1000);
  tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  const std::string_view time(text.data(), strftime(text.data(), text.size(), "%Y%m%dT%H%M%S", &parts));
  return concat("pssp-", time, '.', concat(1000 + now.unix_ms() % 1000).substr(1), "Z.db");
}

}  // namespace

wire::OrError<std::string> Backup::start(const std::string& directory, const std::optional<std::string>& name,
                                         Now now) {
  const auto refusal = [](const std::string& why) {
    return wire::make_error(wire::code::kInvalidRequest, why);
  };
  if (name && !is_valid_backup_name(*name)) {
    return refusal(concat("name must be 1 to ", kMaxBackupNameBytes,
                          " of A-Z a-z 0-9 . _ -, neither start with . or - nor end in -wal, -shm, -journal, "
                          ".draft or .lock"));
  }
  if (directory.empty()) return refusal("backups are off: set storage.backup_directory");
  if (file_) return refusal(concat("the backup ", printable(path_), " is still running"));
  const std::string path =
      concat(directory, directory.ends_with('/') ? "" : "/", name.value_or(backup_name_for(now)));
  if (path_exists(path)) return refusal(concat(printable(path), " already exists, and is never overwritten"));

  path_ = path;
  error_.clear();
  pages_done_ = 0;
  pages_total_ = database_.integer("PRAGMA page_count");
  is_copying_ = true;
  next_step_ = now.steady;
  try {
    file_.emplace(path, database_.path());
  } catch (const std::system_error& error) {
    conclude(concat("cannot start a thread: ", error.what()));
  }
  return path;
}

json::Object Backup::status() const {
  const char* state = file_ ? "running" : path_.empty() ? "idle" : error_.empty() ? "done" : "failed";
  json::Object status{{"state", state}, {"pagesDone", pages_done_}, {"pagesTotal", pages_total_}};
  if (!path_.empty()) status.set("file", path_);
  if (!error_.empty()) status.set("error", error_);
  return status;
}

void Backup::step(Now now) {
  if (!file_) return;
  const BackupFile::State file = file_->state();
  if (file.phase == BackupFile::Phase::published || file.phase == BackupFile::Phase::failed) {
    return conclude(file.error);
  }
  const bool may_copy = is_copying_ && file.phase == BackupFile::Phase::open &&
                        pages_done_ < file.synced_pages + kMaxUnsyncedPages;
  next_step_ = may_copy ? now.steady : now.steady + kPollInterval;
  if (may_copy) copy_pages(file.draft_path, pages_for_step());
}

// A failure here is the database's own, and so the broker's.
int Backup::pages_for_step() {
  const uint64_t total = database_.integer("PRAGMA page_count");
  const uint64_t grown = total - std::min(total, pages_total_);
  const uint64_t pages = std::min(kPagesGainedPerStep + grown, kMaxPagesPerStep);
  if (pages_done_ + pages < total) return static_cast<int>(pages);
  try {
    save_progress_();
  } catch (const store::StorageFull&) {
    log::warning("the disk is full, so the backup lacks the last acknowledgements");
  }
  return kAllPages;
}

void Backup::copy_pages(const std::string& draft_path, int pages) {
  try {
    if (!copy_) copy_.emplace(database_, draft_path);
    is_copying_ = !copy_->step(pages);
  } catch (const Failure& failure) {
    is_copying_ = false;
    copy_.reset();
    return file_->abandon(failure.what());
  }
  pages_done_ = copy_->pages_done();
  pages_total_ = copy_->pages_total();
  if (is_copying_) return file_->note_written(pages_done_);
  copy_.reset();
  file_->publish();
}

void Backup::conclude(const std::string& error) {
  stop();
  error_ = error;
  if (error.empty()) {
    log::info("a backup is done", {{"file", path_}, {"pages", pages_total_}});
  } else {
    log::error("a backup failed", {{"file", path_}, {"cause", error}});
  }
}

void Backup::stop() {
  copy_.reset();
  file_.reset();
}

}  // namespace pssp::recovery
