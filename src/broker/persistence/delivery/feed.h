#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "broker/persistence/store/budget.h"
#include "broker/persistence/store/store.h"

// Who is owed which stored message, and sending it (docs/guarantees.md). It runs on the persistence thread,
// takes commands and the time, and puts what follows from them into an Outbox.
namespace pssp::delivery {

using store::Budget;
using store::Offset;
using store::Posting;
using store::TopicId;

inline constexpr std::string_view kDeadPrefix = "$dead/";

// The log as one cursor sees it: what was carried over for it, then the retained messages that match its
// filter.
class Feed {
 public:
  // `filter` outlives this.
  Feed(store::Store& store, store::CursorId cursor, std::string_view filter, uint64_t carried_bytes)
      : store_(store), cursor_(cursor), filter_(filter), carried_bytes_(carried_bytes) {}

  Offset end() const { return store_.log.end(); }

  // As Log::scan, over the filter or over one of its topics.
  Offset scan(std::optional<TopicId> topic, Offset from, size_t limit, std::vector<Posting>& out,
              Budget& budget);

  // The row that holds the message, valid until the next call; null if it is damaged.
  const store::RowPtr& row_of(Offset offset, Budget& budget);

  bool is_dead_letter(TopicId topic) const {
    return store_.log.topics()[topic].name.starts_with(kDeadPrefix);
  }

  uint64_t carried_bytes() const { return carried_bytes_; }
  void set_carried_bytes(uint64_t bytes) { carried_bytes_ = bytes; }

 private:
  store::Store& store_;
  store::CursorId cursor_;
  std::string_view filter_;
  uint64_t carried_bytes_;
  store::RowPtr carried_row_;
};

}  // namespace pssp::delivery
