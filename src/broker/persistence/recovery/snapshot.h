#pragma once

#include <memory>
#include <string>
#include <vector>

#include "broker/persistence/store/store.h"

namespace pssp::recovery {

using Connection = std::unique_ptr<sqlite3, int (*)(sqlite3*)>;

// A store as of one moment. It needs nothing from the store's thread, but its files must stay as they are.
struct Snapshot {
  // The rows of `offsets` lie in the first `bytes` of `file`.
  struct Extent {
    store::FileId file = 0;
    uint64_t bytes = 0;
    store::OffsetRange offsets;
    uint64_t row_bytes = 0;
  };

  Connection tables{nullptr, sqlite3_close};  // A copy of the SQLite database.
  std::string folder;
  store::LogKey key{};
  std::vector<Extent> extents;                  // In offset order.
  std::deque<store::Erasure> pending_erasures;  // The files still have their messages.
};

// Takes a Snapshot of a store that goes on changing, in small steps on the store's thread.
//
// The database is copied by SQLite's online backup, which follows what is committed between steps. The copy
// is one of SQLite's temporary databases, which leave memory only when they are large, so no step touches the
// backup's own disk.
class SnapshotTaker {
 public:
  // Everything here throws a plain Failure for what is wrong with the copy.
  explicit SnapshotTaker(store::Store& store);

  // Outside any transaction. Returns whether only the last step is left.
  bool step(store::Budget& budget);
  // The last step, which decides the moment.
  Snapshot finish();

  uint64_t pages_copied() const { return pages_copied_; }

 private:
  void copy(int pages);

  store::Store& store_;
  Connection copy_{nullptr, sqlite3_close};
  std::unique_ptr<sqlite3_backup, int (*)(sqlite3_backup*)> backup_{nullptr, sqlite3_backup_finish};
  uint64_t pages_copied_ = 0;
  uint64_t pages_total_;
};

}  // namespace pssp::recovery
