#pragma once

#include <absl/container/btree_map.h>

#include <functional>
#include <vector>

#include "broker/persistence/recovery/log_walk.h"
#include "broker/persistence/store/cursor_table.h"

namespace pssp::recovery {

// Reads every cursor and every message carried for one, and holds them against the log.
class CursorWalk {
 public:
  using Visitor = std::function<void(store::CursorId, const store::Record&)>;

  struct Found {
    store::SavedCursor saved;    // At the start of the log if its progress is damaged.
    bool is_restarted = false;   // Its progress is damaged.
    uint64_t carried_bytes = 0;  // Of its sound copies.
    std::vector<store::Posting> damaged_copies;
  };

  // `visit` gets the sound copies.
  CursorWalk(Source& source, LogWalk& log, Findings& findings, const Visitor& visit);

  const absl::btree_map<store::CursorId, Found>& cursors() const { return cursors_; }
  // Whether some may be missing altogether.
  bool lacks_cursors() const { return lacks_cursors_; }

 private:
  void read_cursor(const Statement& row);
  void read_copy(const Statement& row, const Visitor& visit);
  void check_progress(const Found& cursor);
  void check_owners();

  Source& source_;
  LogWalk& log_;
  Findings& findings_;
  absl::btree_map<store::CursorId, Found> cursors_;
  bool lacks_cursors_ = false;
};

// Such as "cursor 3 (group asr, audio/#)".
std::string describe_cursor(const store::SavedCursor& cursor);

}  // namespace pssp::recovery
