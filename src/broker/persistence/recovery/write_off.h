#pragma once

#include <string>
#include <vector>

#include "broker/persistence/recovery/log_walk.h"
#include "broker/persistence/store/cursor_table.h"

namespace pssp::recovery {

// Takes lost messages off what a cursor is owed, and counts them.
class WriteOff {
 public:
  WriteOff(store::SavedCursor& cursor, const std::vector<std::string>& topic_names, uint64_t unix_ms);

  // A message whose topic is not known counts for every cursor that had not passed it.
  void add(const Loss& loss);
  // A copy that schema 2 carried for this very cursor.
  void add_copy(const store::Posting& posting);

  const store::Gap& gap() const { return gap_; }

 private:
  bool has_name(store::TopicId topic) const { return topic < names_.size() && !names_[topic].empty(); }
  bool is_unread(const store::Posting& posting) const;
  void count(const store::Posting& posting);
  void drop_unsettled(store::Offset first, store::Offset end);

  store::Progress& progress_;
  std::string_view filter_;
  const std::vector<std::string>& names_;
  uint64_t unix_ms_;
  store::Offset unread_from_;
  store::Gap gap_;
};

}  // namespace pssp::recovery
