#pragma once

#include <deque>
#include <functional>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

// The folder's stamp names its database, by the key, and says how many of that database's commits are known
// to be durable. So a database that has lost commits is noticed, whether to a damaged WAL or to an older
// copy.
std::string make_stamp(LogKey key, uint64_t commits);
// The commits; null if the stamp is damaged or has another key.
std::optional<uint64_t> read_stamp(std::string_view stamp, LogKey key);

// The one place where a broker commits to SQLite, and where anything waits for the disk.
//
// A commit takes effect at once, in SQLite and in memory, but is not yet durable: the thread does not stand
// still for the sync. Whatever must not happen before it is durable, such as an answer or deleting a file,
// goes to when_durable(). One sync then serves all who wait.
class Committer {
 public:
  Committer(Database& database, Disk& disk);

  LogKey key() const { return key_; }
  // How many commits the database has had in its life.
  uint64_t commits() const { return commits_; }

  // Runs write(Transaction&), and commits. False if the disk is full; nothing has changed then.
  template <typename Write>
  [[nodiscard]] bool commit(Write write) {
    try {
      Transaction transaction(database_);
      write(transaction);
      finish(transaction);
      return true;
    } catch (const StorageFull&) {
      return false;
    }
  }

  // `action` runs once every commit and every append to the log that has begun so far is durable, or has
  // failed for lack of room. Actions run in the order given, and from advance() only.
  void when_durable(std::function<void()> action);
  // Makes the commits so far durable although nobody waits for them, and records how far the log is.
  void sync_soon();

  // Runs the actions that are due, and starts a sync if others need one.
  void advance();
  bool has_due_action() const { return !waiting_.empty() && is_due(waiting_.front()); }
  // Stands still until everything so far is durable. For start-up, stopping and the offline commands.
  void wait_until_durable();

  // Whether a sync or an append that was under way at the last call still is.
  bool check_for_stall();

  // ---- For the log's writer. Appends end in the order in which they began.

  void note_append_begun() { ++appends_begun_; }
  void note_append_ended() { ++appends_ended_; }
  void note_durable_end(Offset end) { durable_end_ = end; }
  // The log was durable before this offset at the last commit, so replaying it must get at least this far.
  Offset recorded_durable_end() const { return recorded_durable_end_; }

 private:
  struct Waiting {
    uint64_t commits;
    uint64_t appends;
    std::function<void()> action;
  };

  void finish(Transaction& transaction);
  bool is_due(const Waiting& waiting) const {
    return waiting.commits <= durable_commits_ && waiting.appends <= appends_ended_;
  }
  void start_sync();

  Database& database_;
  Disk& disk_;
  LogKey key_{};
  uint64_t commits_ = 0;
  uint64_t durable_commits_ = 0;  // It starts at 0, since a killed process may have left commits unsynced.
  bool is_syncing_ = false;
  uint64_t appends_begun_ = 0;
  uint64_t appends_ended_ = 0;
  Offset durable_end_ = 0;
  Offset recorded_durable_end_ = 0;
  std::deque<Waiting> waiting_;
  uint64_t syncs_begun_ = 0;
  uint64_t syncs_at_last_check_ = 0;
  uint64_t appends_at_last_check_ = 0;
};

}  // namespace pssp::store
