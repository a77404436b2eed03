#include "broker/persistence/store/committer.h"

#include "broker/persistence/store/checksum.h"

namespace pssp::store {

std::string make_stamp(LogKey key, uint64_t commits) {
  ByteBuffer blob;
  begin_blob(blob);
  blob.append_be(commits);
  finish_blob(blob, static_cast<uint64_t>(key));
  return std::string(blob.view());
}

std::optional<uint64_t> read_stamp(std::string_view stamp, LogKey key) {
  const std::optional<std::string_view> body = open_blob(stamp, static_cast<uint64_t>(key));
  return body ? std::optional(ByteReader(*body).read<uint64_t>()) : std::nullopt;
}

Committer::Committer(Database& database, Disk& disk) : database_(database), disk_(disk) {
  Query query = database_.query("SELECT log_key, commits, durable_end FROM log_state");
  if (!query.next()) throw Damage("the log's state is missing");
  key_ = LogKey{query.integer(0)};
  commits_ = query.integer(1);
  durable_end_ = recorded_durable_end_ = query.integer(2);
}

void Committer::finish(Transaction& transaction) {
  database_.run("UPDATE log_state SET commits = ?, durable_end = ?", commits_ + 1, durable_end_);
  transaction.commit_without_sync([this] {
    ++commits_;
    recorded_durable_end_ = durable_end_;
  });
}

void Committer::when_durable(std::function<void()> action) {
  waiting_.push_back({commits_, appends_begun_, std::move(action)});
}

void Committer::sync_soon() {
  // On a full disk the record lags, which only narrows what replaying can check.
  if (recorded_durable_end_ != durable_end_) std::ignore = commit([](Transaction&) {});
  if (durable_commits_ < commits_) when_durable([] {});
}

void Committer::advance() {
  while (has_due_action()) {
    const std::function<void()> action = std::move(waiting_.front().action);
    waiting_.pop_front();
    action();
  }
  if (!is_syncing_ && !waiting_.empty() && waiting_.back().commits > durable_commits_) start_sync();
}

void Committer::start_sync() {
  is_syncing_ = true;
  ++syncs_begun_;
  disk_.sync_database(make_stamp(key_, commits_), [this, commits = commits_](int error) {
    // Even for lack of room, a failed sync may have dropped what it had, and a second one would not say so.
    if (error != 0) fail_path("sync", database_.path(), error);
    is_syncing_ = false;
    durable_commits_ = commits;
  });
}

bool Committer::check_for_stall() {
  const bool has_stalled =
      (is_syncing_ && syncs_begun_ == syncs_at_last_check_) || appends_ended_ < appends_at_last_check_;
  syncs_at_last_check_ = syncs_begun_;
  appends_at_last_check_ = appends_begun_;
  return has_stalled;
}

void Committer::wait_until_durable() {
  when_durable([] {});
  for (advance(); !waiting_.empty(); advance()) disk_.wait();
}

}  // namespace pssp::store
