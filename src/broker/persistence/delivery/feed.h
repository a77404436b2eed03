#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "broker/config/config.h"
#include "broker/persistence/store/store.h"

// Who is owed which stored message, and sending it (docs/delivery.md). It runs on the persistence thread,
// takes commands and the time, and puts what follows from them into an Outbox.
namespace pssp::delivery {

using store::Budget;
using store::Offset;
using store::OffsetRange;
using store::Posting;
using store::TopicId;

// The configuration in force. A reload replaces what it points to, so parts keep a reference to the pointer.
using Settings = std::shared_ptr<const config::Config>;

inline constexpr std::string_view kDeadPrefix = "$dead/";

// The log as one cursor sees it: the retained messages that match its filter, less those that it has
// forfeited.
class Feed {
 public:
  // `filter` outlives this.
  Feed(store::Store& store, store::CursorId cursor, std::string_view filter,
       std::vector<OffsetRange> forfeited)
      : store_(store), cursor_(cursor), filter_(filter), forfeited_(std::move(forfeited)) {}

  Offset end() const { return store_.log.end(); }

  // As Log::scan, over the filter or over one of its topics.
  Offset scan(std::optional<TopicId> topic, Offset from, size_t limit, std::vector<Posting>& out,
              Budget& budget);

  // As RowCache::find. If the row has to be read, so are those of the first few `upcoming` messages, and the
  // cursor is woken when it is there.
  store::RowCache::Lookup row_of(Offset offset, std::span<const Posting> upcoming, Budget& budget);
  uint64_t stored_unix_ms(Offset offset) { return store_.log.stored_unix_us(offset) / 1000; }

  bool is_dead_letter(TopicId topic) const {
    return store_.log.topics()[topic].name.starts_with(kDeadPrefix);
  }

  // ---- What retention has taken from the cursor, though other cursors' claims may keep some of it in the
  // log

  const std::vector<OffsetRange>& forfeited() const { return forfeited_; }
  bool is_forfeited(Offset offset) const;
  // The range is widened over whatever comes before it, back to `floor`, that has no message for this cursor.
  // So the ranges stay few: a carried message lies between any two. Returns where the widened range starts.
  Offset forfeit(OffsetRange range, Offset floor, Budget& budget);
  // The cursor will never look before this offset.
  void forget_forfeits_before(Offset offset);

 private:
  store::Store& store_;
  store::CursorId cursor_;
  std::string_view filter_;
  std::vector<OffsetRange> forfeited_;
};

}  // namespace pssp::delivery
