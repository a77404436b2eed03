#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "broker/persistence/delivery/cursor.h"
#include "common/base/log.h"

namespace pssp::delivery {

using LetterId = int64_t;  // Rises with the time of death, and is never reused.

struct KeptLetter {
  Posting original;  // Its topic ID means nothing, since the log forgets an expired message and its topic.
  std::string topic;
  uint64_t stored_unix_ms = 0;
  Offset copy = 0;  // 0 if a crash has lost it.
  // When it passes its topic's age limit, as of this many changes of the rules.
  mutable uint64_t aged_unix_ms = 0;
  mutable std::optional<uint32_t> rule_changes;
};

// The dead letters that wait for an operator. Their bytes stay in the log, twice: the original, which a retry
// delivers, and its copy on $dead/<group>. This is the list of both, which retention carries over.
//
// A row is written before its copy is, and a retry leaves it in place. In both cases it is *pending*: the
// cursor still lists the original, and the row is no letter. The save that takes the original out of the
// cursor also deletes a pending row. So one that is found at the start with its original gone has lost it to
// the note of a commit, and is a letter after all.
class KeptLetters {
 public:
  struct Totals {
    uint64_t letters = 0;
    uint64_t bytes = 0;  // Of the originals.
  };

  // `find_cursor` returns null for one that does not exist.
  KeptLetters(store::Store& store, const Settings& settings,
              std::function<Cursor*(store::CursorId)> find_cursor)
      : store_(store), settings_(settings), find_cursor_(std::move(find_cursor)) {}

  // Once the cursors have been loaded. From then on, an erasure also takes the rows that it covers.
  void load();

  Totals totals() const { return totals_; }
  size_t count(store::CursorId cursor) const;

  // ---- For retention

  // The originals and copies in `range`, in order.
  std::vector<Offset> kept_in(OffsetRange range) const;
  // About what they take of the log.
  uint64_t kept_bytes() const { return 2 * totals_.bytes; }
  // UINT64_MAX if there is none.
  Offset first_kept() const { return kept_.empty() ? UINT64_MAX : *kept_.begin(); }

  // ---- Inside a transaction. Memory changes once that has committed.

  struct Facts {
    Posting original;
    uint64_t sequence = 0;
    uint64_t stored_unix_ms = 0;
    uint16_t attempts = 0;
  };
  // The message is dead in `cursor`, and is about to get its copy.
  void add_pending(store::Transaction& transaction, Cursor& cursor, const Facts& facts, uint64_t unix_ms);
  // The cursor is being saved like this.
  void note_saved(store::Transaction& transaction, const store::SavedCursor& saved);
  // The letters become pending, since the cursor is about to be owed their originals again.
  void reopen(store::Transaction& transaction, store::CursorId cursor, std::vector<LetterId> ids);
  void remove(store::Transaction& transaction, store::CursorId cursor, std::vector<LetterId> ids);
  // For a cursor that is being deleted. forget() follows the commit.
  void delete_rows_of(store::CursorId cursor);

  // ---- Outside a transaction

  void forget(store::CursorId cursor);

  struct Stored {
    store::CursorId cursor;
    Offset original;
    Offset copy;
  };
  // These pending rows' copies are in the log, and their cursors are no longer owed the originals.
  void note_stored(std::span<const Stored> stored, Now now);

  // ---- For the operator

  using Letter = KeptLetter;
  using Letters = absl::btree_map<LetterId, Letter>;

  const Letters& of(store::CursorId cursor) const;
  bool is_past_age(const Letter& letter) const;
  // As listDeadLetters has them: up to `limit` with IDs above `after`, of one group or, with "", of all.
  std::vector<json::Object> list(std::string_view group, LetterId after, size_t limit, Now now);
  // Null unless that message is a letter of that cursor.
  std::optional<json::Object> describe(store::CursorId cursor, Offset original, Now now);

  // ---- Giving letters up: those past their age, and the oldest beyond a limit

  void keep_up(Now now, Budget& budget, messages::StorageStats& stats);
  // Retention is about to remove `range`, and has found no room on the disk for carrying letters over.
  void give_up_in(OffsetRange range, Now now, Budget& budget, messages::StorageStats& stats);
  Instant next_deadline() const;

 private:
  // The rows of one cursor.
  struct Shelf {
    Letters letters;
    uint64_t bytes = 0;
    absl::btree_map<Offset, std::pair<LetterId, Letter>> pending;  // By original.
  };

  void erase(store::Transaction& transaction, const store::Erasure& erasure);
  void delete_row(LetterId id);
  void shelve(Shelf& shelf, LetterId id, const Letter& letter);
  std::optional<Letter> unshelve(Shelf& shelf, LetterId id);
  void remove_pending(store::Transaction& transaction, store::CursorId cursor, std::vector<Offset> originals);
  std::optional<json::Object> describe(const store::Query& row, Now now);
  // Null if all are within the limits.
  std::optional<store::CursorId> find_overfull() const;
  void trim(store::CursorId cursor, Now now, Budget& budget, messages::StorageStats& stats);
  void sweep(Now now, Budget& budget, messages::StorageStats& stats);
  void give_up(store::CursorId cursor, std::vector<LetterId> ids, std::string_view limit, Now now,
               Budget& budget, messages::StorageStats& stats);

  store::Store& store_;
  const Settings& settings_;
  std::function<Cursor*(store::CursorId)> find_cursor_;
  absl::btree_map<store::CursorId, Shelf> shelves_;
  absl::btree_multiset<Offset> kept_;
  Totals totals_;

  Instant next_sweep_;
  std::optional<std::pair<store::CursorId, LetterId>> sweep_from_;  // Set during a sweep.
  bool is_disk_full_ = false;                                       // Nothing is tried before the next sweep.
  log::RateLimited made_log_;
  log::RateLimited given_up_log_;
};

}  // namespace pssp::delivery
