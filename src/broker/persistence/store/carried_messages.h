#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

// Copies of what quiet cursors were owed when its segment made way for newer ones. To its cursor, each is
// still part of the log. Writers run inside a transaction, and return the change in the cursor's carried
// bytes.
class CarriedMessages {
 public:
  // What a copy takes beyond its content: its row, its columns and two index entries.
  static constexpr size_t kOverheadBytes = 96;

  struct Entry {
    CursorId cursor;
    Posting posting;
  };

  explicit CarriedMessages(Database& database) : database_(database) {}

  uint64_t add(CursorId cursor, const Record& record);
  uint64_t erase_before(CursorId cursor, Offset end);

  // Appends up to `limit` postings at or after `from`, of one topic or of all.
  void scan(CursorId cursor, std::optional<TopicId> topic, Offset from, size_t limit,
            std::vector<Posting>& out);
  // Null if it is missing or damaged.
  RowPtr row_of(CursorId cursor, Offset offset);
  std::optional<Offset> find_time(CursorId cursor, uint64_t unix_us);
  std::optional<Posting> find_sequence(CursorId cursor, TopicId topic, uint64_t sequence);
  // Up to `limit` of those stored before this time, oldest first.
  std::vector<Entry> stored_before(uint64_t unix_us, size_t limit);

 private:
  Database& database_;
};

}  // namespace pssp::store
