#pragma once

#include <absl/container/btree_map.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "broker/persistence/store/cursor_table.h"

namespace pssp::store {

// Merges the copies that schema 2 carried for each cursor into one set of messages that all cursors share.
//
// A cursor would then also be owed the matching messages that were carried only for others, and which it has
// been told that it lost. confine() takes those from it again.
class CarriedCopies {
 public:
  struct Message {
    Posting posting;
    uint64_t stored_unix_us = 0;
    std::optional<int64_t> sound_copy;  // Its rowid in `carried`. Null if every copy is damaged.
  };

  // In any order.
  void add(CursorId cursor, const Message& copy);
  // After the last add(). `name_of` gives an empty name for a topic that is lost.
  void finish(const std::function<std::string(TopicId)>& name_of);

  const absl::btree_map<Offset, Message>& messages() const { return messages_; }
  // A row of this one message; null if it has no sound copy.
  static RowPtr read(Database& database, const Message& message);

  // Leaves the cursor owed just those of the messages that it was owed before. Returns whether it changed.
  bool confine(SavedCursor& cursor);

 private:
  const std::vector<Offset>& offsets_matching(const std::string& filter);

  absl::btree_map<Offset, Message> messages_;
  // Each of these lists is in offset order.
  std::map<CursorId, std::vector<Offset>> by_cursor_;
  std::map<std::string, std::vector<Offset>, std::less<>> by_topic_;
  std::map<std::string, std::vector<Offset>> by_filter_;
};

}  // namespace pssp::store
