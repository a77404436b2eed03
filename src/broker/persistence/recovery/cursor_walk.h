#pragma once

#include <absl/container/btree_map.h>

#include <vector>

#include "broker/persistence/recovery/log_walk.h"
#include "broker/persistence/store/carried_copies.h"

namespace pssp::recovery {

// Reads every cursor, and in schema 2 every copy of a message that was carried for one.
class CursorWalk {
 public:
  struct Found {
    store::SavedCursor saved;   // At the start of the log if its progress is damaged.
    bool is_restarted = false;  // Its progress is damaged.
    uint64_t expected_copy_bytes = 0;
    uint64_t copy_bytes = 0;  // Of its sound copies.
    std::vector<store::Posting> damaged_copies;
  };

  CursorWalk(Source& source, Catalog& catalog, Findings& findings);

  // Once the log has been walked: settles its dead letters, and holds each cursor against it.
  void check_against(LogWalk& log);

  store::CarriedCopies& copies() { return copies_; }
  const absl::btree_map<store::CursorId, Found>& cursors() const { return cursors_; }
  // Whether some may be missing altogether.
  bool lacks_cursors() const { return lacks_cursors_; }

 private:
  void read_cursor(const Statement& row);
  void read_copy(const Statement& row);
  void check_progress(const Found& cursor, LogWalk& log);
  void check_owners();

  Source& source_;
  Catalog& catalog_;
  Findings& findings_;
  absl::btree_map<store::CursorId, Found> cursors_;
  store::CarriedCopies copies_;
  bool lacks_cursors_ = false;
};

// Such as "cursor 3 (group asr, audio/#)".
std::string describe_cursor(const store::SavedCursor& cursor);

}  // namespace pssp::recovery
