#include "broker/persistence/backup_schedule.h"

#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

#include "common/base/glob.h"
#include "common/base/log.h"

namespace pssp::persistence {
namespace {

constexpr auto kScheduleStep = std::chrono::milliseconds(250);
constexpr config::Seconds kLongestBackupRetry = std::chrono::minutes(10);

// Only files with this name are ever pruned. Sorting the names sorts them by time.
constexpr std::string_view kScheduledPrefix = "scheduled-";
constexpr std::string_view kScheduledNames = "scheduled-pssp-*T*Z.db";
constexpr std::string_view kScheduledDrafts = "scheduled-pssp-*T*Z.db.draft*";
constexpr std::string_view kDefaultNames = "pssp-*T*Z.db";

// Throws std::filesystem::filesystem_error.
BackupSchedule::Shelf list_and_prune(const std::string& directory, const BackupSchedule::Chores& chores,
                                     size_t keep) {
  const std::string& just_made = chores.just_made;
  if (!chores.superseded.empty()) std::filesystem::remove(chores.superseded);
  BackupSchedule::Shelf shelf;
  std::vector<std::filesystem::path> older;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(directory)) {
    const std::filesystem::path& path = entry.path();
    const std::string name = path.filename();
    if (chores.removes_drafts && glob_matches(kScheduledDrafts, name)) std::filesystem::remove(path);
    const bool is_scheduled = glob_matches(kScheduledNames, name);
    struct stat file{};
    if ((!is_scheduled && !glob_matches(kDefaultNames, name)) || stat(path.c_str(), &file) != 0) continue;
    const uint64_t unix_ms = file.st_mtim.tv_sec * 1000 + file.st_mtim.tv_nsec / 1'000'000;
    shelf.any_unix_ms = std::max(shelf.any_unix_ms, unix_ms);
    if (!is_scheduled) continue;
    shelf.scheduled_unix_ms = std::max(shelf.scheduled_unix_ms, unix_ms);
    // The new one stays whatever its name, since the clock may have been set back.
    if (name != std::filesystem::path(just_made).filename()) older.push_back(path);
  }
  if (just_made.empty()) return shelf;
  std::sort(older.begin(), older.end());
  for (size_t i = 0; i + keep <= older.size(); ++i) std::filesystem::remove(older[i]);
  return shelf;
}

}  // namespace

void BackupSchedule::step(const config::Config& config, Now now) {
  // A running backup is watched in every turn, so that one which starts right after it cannot hide its end.
  if (config.storage.backup_directory.empty() || (!is_running_ && now.steady < next_step_)) return;
  next_step_ = now.steady + kScheduleStep;
  if (!has_visited_) visit_folder(config, {.removes_drafts = true});
  if (shelf_.valid()) take_shelf(now);
  follow_backup(config, now);
  if (is_running_ || shelf_.valid()) return;

  const std::chrono::milliseconds interval = config.backups.interval;
  // A clock that was set back must not put the next one off.
  last_scheduled_unix_ms_ = std::min(last_scheduled_unix_ms_, now.unix_ms());
  const bool is_due = interval.count() > 0 && now.unix_ms() >= last_scheduled_unix_ms_ + interval.count();
  if (is_due && now.steady >= next_attempt_) start(config, now);
}

void BackupSchedule::visit_folder(const config::Config& config, Chores chores) {
  has_visited_ = true;
  std::packaged_task<Shelf()> visit([directory = config.storage.backup_directory, chores = std::move(chores),
                                     keep = config.backups.keep] {
    pthread_setname_np(pthread_self(), "pssp-prune");
    try {
      return list_and_prune(directory, chores, keep);
    } catch (const std::filesystem::filesystem_error& error) {
      return error.code() == std::errc::no_such_file_or_directory ? Shelf() : Shelf{.error = error.what()};
    }
  });
  try {
    shelf_ = visit.get_future();
    // It shares nothing but its result, so a stop need not wait for a disk that hangs.
    std::thread(std::move(visit)).detach();
  } catch (const std::system_error& error) {
    shelf_ = {};
    log::warning("cannot start a thread to look at the backups", {{"cause", error.what()}});
  }
}

void BackupSchedule::take_shelf(Now now) {
  if (shelf_.wait_for(Duration::zero()) != std::future_status::ready) return;
  const Shelf shelf = shelf_.get();
  if (!shelf.error.empty()) log::warning("cannot list or prune the backups", {{"cause", shelf.error}});
  // What this run has seen for itself is more exact.
  if (last_scheduled_unix_ms_ == 0) last_scheduled_unix_ms_ = shelf.scheduled_unix_ms;
  if (stats_.last_backup_unix_ms == 0)
    stats_.last_backup_unix_ms = std::min(shelf.any_unix_ms, now.unix_ms());
}

void BackupSchedule::follow_backup(const config::Config& config, Now now) {
  const json::Object status = backup_.status();
  const std::string& state = status.string("state");
  is_running_ = state == "running";
  if (is_running_) return finished_path_.clear();
  if (state == "idle" || status.string("file") == finished_path_) return;
  finished_path_ = status.string("file");

  const bool is_good = state == "done" && !status.boolean_or("incomplete", false);
  if (is_good) stats_.last_backup_unix_ms = now.unix_ms();
  stats_.backups_failed += is_good ? 0 : 1;
  if (finished_path_ != own_path_) return;
  if (state == "failed") {
    last_scheduled_unix_ms_ = 0;
    return;
  }
  next_attempt_ = {};
  // One that lacks messages is no reason to prune those that may still have them. It replaces the last of its
  // kind, or damage would fill the disk with backups for as long as it lasts.
  visit_folder(config, is_good ? Chores{.just_made = own_path_}
                               : Chores{.superseded = std::exchange(incomplete_path_, own_path_)});
}

void BackupSchedule::start(const config::Config& config, Now now) {
  next_attempt_ = now.steady + std::min(config.backups.interval, kLongestBackupRetry);
  const wire::OrError<std::string> path = backup_.start(
      config.storage.backup_directory, std::string(kScheduledPrefix) + recovery::backup_name_for(now), now);
  if (const auto* refusal = std::get_if<wire::Error>(&path)) {
    ++stats_.backups_failed;
    return log::error("a scheduled backup could not start", {{"cause", refusal->message}});
  }
  is_running_ = true;
  own_path_ = std::get<std::string>(path);
  last_scheduled_unix_ms_ = now.unix_ms();
}

}  // namespace pssp::persistence
