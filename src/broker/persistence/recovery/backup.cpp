#include "broker/persistence/recovery/backup.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <system_error>

#include "broker/persistence/recovery/backup_file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/wire/error.h"

namespace pssp::recovery {
namespace {

constexpr size_t kMaxBackupNameBytes = 100;
// The unit of backupStatus.
constexpr uint64_t kStatusPageBytes = 4096;
constexpr auto kBackupPollInterval = std::chrono::milliseconds(5);
// A folder that takes longer to say whether a name is taken fails the backup later, instead of refusing it.
constexpr auto kLongestNameCheck = std::chrono::milliseconds(100);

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

}  // namespace

std::string backup_name_for(Now now) {
  const auto seconds = static_cast<time_t>(now.unix_ms() / 1000);
  tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  const std::string_view time(text.data(), strftime(text.data(), text.size(), "%Y%m%dT%H%M%S", &parts));
  return concat("pssp-", time, '.', concat(1000 + now.unix_ms() % 1000).substr(1), "Z.db");
}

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
  if (is_running_) return refusal(concat("the backup ", printable(path_), " is still running"));
  if (thread_ && !thread_->state().has_ended())
    return refusal(concat("the backup ", printable(path_), " has failed, but is still waiting for its disk"));
  std::string path =
      concat(directory, directory.ends_with('/') ? "" : "/", name.value_or(backup_name_for(now)));
  const uint64_t expected_bytes = expected_backup_bytes(store_);
  std::string error;
  try {
    thread_ = std::make_unique<BackupThread>(path, store_.database.path(), expected_bytes);
  } catch (const std::system_error& failure) {
    error = concat("cannot start a thread: ", failure.what());
  }
  if (error.empty() && name) {
    const BackupThread::State state = thread_->wait_for(BackupThread::Phase::creating, kLongestNameCheck);
    if (state.is_name_taken && state.has_ended()) return refusal(state.error);
  }

  path_ = path;
  error_.clear();
  is_incomplete_ = false;
  pages_done_ = 0;
  pages_total_ = expected_bytes / kStatusPageBytes;
  is_running_ = true;
  next_step_ = last_progress_at_ = now.steady;
  if (!error.empty()) conclude(error);
  return path;
}

json::Object Backup::status() const {
  const char* state = is_running_ ? "running" : path_.empty() ? "idle" : error_.empty() ? "done" : "failed";
  json::Object status{{"state", state}, {"pagesDone", pages_done_}, {"pagesTotal", pages_total_}};
  if (!path_.empty()) status.set("file", path_);
  if (!error_.empty()) status.set("error", error_);
  if (is_incomplete_) status.set("incomplete", true);
  return status;
}

void Backup::step(Now now, store::Budget& budget) {
  using Phase = BackupThread::Phase;
  if (!is_running_ || now.steady < next_step_) return;
  const BackupThread::State state = thread_->state();
  pages_done_ = state.synced_bytes / kStatusPageBytes;
  pages_total_ = std::max(pages_total_, pages_done_ + 1);
  if (state.phase == Phase::published) {
    pages_done_ = pages_total_;
    is_incomplete_ = state.lacks_rows;
    if (is_incomplete_)
      log::error("the backup lacks messages that are damaged: salvage it", {{"file", path_}});
  }
  if (state.has_ended()) return conclude(state.error);

  next_step_ = now.steady + kBackupPollInterval;
  if (state.phase == Phase::awaiting_snapshot && !pin_) {
    next_step_ = last_progress_at_ = now.steady;
    return take_snapshot(budget);
  }
  if (state.phase == Phase::publishing) pin_.reset();
  if (const std::string reason = reason_to_give_up(now, state); !reason.empty()) give_up(reason);
}

// What is wrong with the store itself is the broker's failure too, and so passes through.
void Backup::take_snapshot(store::Budget& budget) {
  try {
    if (!taker_) taker_.emplace(store_);
    if (!taker_->step(budget)) return;
    save_progress_();
    thread_->give(taker_->finish());
    taker_.reset();
    pin_.emplace(store_.files);
  } catch (const store::StorageError&) {
    throw;
  } catch (const Failure& failure) {
    give_up(failure.what());
  }
}

std::string Backup::reason_to_give_up(Now now, const BackupThread::State& state) {
  if (const std::pair progress(state.phase, state.synced_bytes); progress != last_progress_) {
    last_progress_ = progress;
    last_progress_at_ = now.steady;
  }
  if (now.steady - last_progress_at_ > kLongestStall)
    return concat("its disk has taken nothing for ", kLongestStall.count(), " seconds");

  const uint64_t pinned_bytes = pin_ ? store_.files.pinned_bytes() : 0;
  if (pinned_bytes == 0) return {};
  std::error_code unknown;
  const uint64_t free_bytes = std::filesystem::space(store_.disk.folder(), unknown).available;
  if (pinned_bytes < free_bytes && !store_.files.is_out_of_room()) return {};
  return concat("it is too slow, and the ", pinned_bytes,
                " bytes of old files that are kept for it would fill the database's disk");
}

void Backup::give_up(const std::string& reason) {
  thread_->abandon(reason);
  conclude(reason);
}

void Backup::conclude(const std::string& error) {
  is_running_ = false;
  taker_.reset();
  pin_.reset();
  error_ = error;
  if (error.empty()) {
    log::info("a backup is done", {{"file", path_}, {"pages", pages_total_}});
  } else {
    log::error("a backup failed", {{"file", path_}, {"cause", error}});
  }
}

void Backup::stop() {
  is_running_ = false;
  thread_.reset();
  taker_.reset();
  pin_.reset();
}

}  // namespace pssp::recovery
