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
using store::Lapse;
using store::Offset;
using store::OffsetRange;
using store::Posting;
using store::TopicId;

// The configuration in force. A reload replaces what it points to, so parts keep a reference to the pointer.
using Settings = std::shared_ptr<const config::Config>;

// The log as one cursor sees it: the retained messages that match its filter, less those that it has
// forfeited or that have been withdrawn from it.
class Feed {
 public:
  // `filter` outlives this.
  Feed(store::Store& store, store::CursorId cursor, std::string_view filter,
       std::vector<OffsetRange> forfeited, uint64_t placed_unix_ms)
      : store_(store), cursor_(cursor), filter_(filter), forfeited_(std::move(forfeited)) {
    place(placed_unix_ms);
  }

  Offset end() const { return store_.log.end(); }

  // As Log::scan, over the filter or over one of its topics.
  Offset scan(std::optional<TopicId> topic, Offset from, size_t limit, std::vector<Posting>& out,
              Budget& budget);

  // As RowCache::find. If the row has to be read, so are those of the first few `upcoming` messages, and the
  // cursor is woken when it is there.
  store::RowCache::Lookup row_of(Offset offset, std::span<const Posting> upcoming, Budget& budget);
  uint64_t stored_unix_ms(Offset offset) { return store_.log.stored_unix_us(offset) / 1000; }

  bool is_dead_letter(TopicId topic) const {
    return store::holds_dead_letters(store_.log.topics()[topic].name);
  }
  // The first message, of any topic, that was stored at or after this time, or end().
  Offset find_time(uint64_t unix_ms) { return store_.log.find_time(unix_ms * 1000); }

  // ---- Messages that have lapsed: see store::Lifetimes

  store::Lifetimes& lifetimes() const { return store_.lifetimes; }
  bool has_lapsed(const Posting& posting) const { return lifetimes().lapse_of(posting).has_value(); }
  // Whether it has lapsed in a way that forbids even finishing what was begun with it. An expiry does not.
  bool is_forbidden(const Posting& posting) const;
  // Null unless the record is erased in a way that its posting does not show.
  std::optional<Lapse> erasure_of(const store::Record& record) const;

  // The cursor has been created or moved, at this time.
  void place(uint64_t unix_ms);
  // 0 once the age limits have changed, since it is then unknown what had lapsed at that time.
  uint64_t placed_unix_ms() const {
    return rules_when_placed_ == lifetimes().rule_changes() ? placed_unix_ms_ : 0;
  }
  // Whether a message that the cursor is owed belongs in a gap if it lapses like this. An expiry is the
  // publisher's wish, and what had lapsed before the cursor came was never its own.
  bool is_loss(const Lapse& lapse) const {
    return lapse.reason != Lapse::Reason::expired && lapse.unix_ms >= placed_unix_ms();
  }

  // The cursor has been told of the withdrawal that is under way.
  void note_withdrawal() { withdrawal_ = lifetimes().withdrawal(); }
  bool has_withdrawn() const { return lifetimes().has_withdrawn(withdrawal_); }
  bool is_withdrawn(Offset offset) const { return lifetimes().is_withdrawn(offset, withdrawal_); }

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
  uint64_t placed_unix_ms_ = 0;
  uint32_t rules_when_placed_ = 0;
  uint32_t withdrawal_ = 0;
};

}  // namespace pssp::delivery
