#include "broker/persistence/recovery/snapshot.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::recovery {
namespace {

// A step copies this many and as many as the database has grown by, so it gains on any publisher.
constexpr uint64_t kPagesGainedPerStep = 16;
constexpr int kAllPages = -1;

[[noreturn]] void fail_snapshot(int result) {
  throw Failure(concat("cannot copy the database to memory or to the temporary folder (SQLITE_TMPDIR): ",
                       sqlite3_errstr(result)));
}

}  // namespace

SnapshotTaker::SnapshotTaker(store::Store& store)
    : store_(store), pages_total_(store.database.integer("PRAGMA page_count")) {
  sqlite3* copy = nullptr;
  int result = sqlite3_open_v2("", &copy, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  copy_.reset(copy);
  if (result == SQLITE_OK) {
    result = sqlite3_exec(copy, "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-4096",
                          nullptr, nullptr, nullptr);
  }
  if (result != SQLITE_OK) fail_snapshot(result);
  backup_.reset(sqlite3_backup_init(copy, "main", store.database.handle(), "main"));
  if (!backup_) fail_snapshot(sqlite3_errcode(copy));
}

bool SnapshotTaker::step(store::Budget& budget) {
  const uint64_t total = store_.database.integer("PRAGMA page_count");
  const uint64_t pages = kPagesGainedPerStep + (total - std::min(total, pages_total_));
  pages_total_ = total;
  budget.spend(static_cast<int64_t>(pages) * store::cost::kSearch);
  if (pages_copied_ + pages >= total) return true;
  copy(static_cast<int>(pages));
  return false;
}

void SnapshotTaker::copy(int pages) {
  const int result = sqlite3_backup_step(backup_.get(), pages);
  if (result != (pages == kAllPages ? SQLITE_DONE : SQLITE_OK)) fail_snapshot(result);
  pages_copied_ = sqlite3_backup_pagecount(backup_.get()) - sqlite3_backup_remaining(backup_.get());
}

// With the tail's notes and marks in SQLite, its rows are all that a backup needs from it. The commit also
// records where the log ends.
Snapshot SnapshotTaker::finish() {
  store::Budget unlimited = store::Budget::unlimited();
  if (!store_.notes.file_some(unlimited) ||
      !store_.committer.commit([this](store::Transaction&) { store_.marks.write_recent(); })) {
    throw Failure("the database's disk is full, and even its reserve is used up");
  }
  copy(kAllPages);
  backup_.reset();

  Snapshot snapshot{std::move(copy_), store_.disk.folder(), store_.committer.key()};
  snapshot.pending_erasures = store_.erasures.pending().all();
  const store::Log& log = store_.log;
  for (const store::Segment& segment : log.segments())
    snapshot.extents.push_back({segment.file, segment.file_bytes, segment.offsets(), segment.row_bytes});
  if (log.tail_messages() > 0) {
    const store::Chunk& last = log.tail_layout().chunks().back();
    snapshot.extents.push_back(
        {log.tail().file, last.position + last.bytes, log.tail().offsets(), log.tail().row_bytes});
  }
  return snapshot;
}

}  // namespace pssp::recovery
