#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>

#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "broker/persistence/delivery/cursor.h"
#include "broker/persistence/delivery/kept_letters.h"
#include "broker/routing/filter_tree.h"

namespace pssp::delivery {

// A change to a cursor that has to be on disk before anybody hears of it. What is not set stays as it is.
struct CursorChange {
  std::optional<Offset> move_to;  // It then owes everything from here, and nothing else.
  std::optional<std::string> name;
  std::optional<uint64_t> idle_since_unix_ms;
  std::vector<Posting> revive;  // Settled messages that it is owed again. Not with move_to.
};

// Owns every cursor, and keeps the durable ones' rows in step with them. Deliveries and acknowledgements
// change a cursor in memory, and it is saved soon after. Any other change goes through a transaction first.
class CursorSet {
 public:
  using Sharers = absl::btree_map<store::CursorId, Cursor*>;  // The cursors of one filter.

  // Loads them.
  CursorSet(store::Store& store, const Settings& settings, Now now);

  // After a reload: applies the age limits, and gives each group its policy.
  void reconfigure();

  size_t durable() const { return by_key_.size(); }
  const absl::btree_map<store::CursorId, std::unique_ptr<Cursor>>& by_id() const { return by_id_; }
  Cursor* find(store::CursorId id);
  Cursor* find(const store::CursorKey& key);
  // Both are durable cursors.
  std::vector<Cursor*> groups() { return of_principal(store::CursorKey::kGroup); }
  std::vector<Cursor*> of_principal(int64_t principal);
  size_t count_of_principal(int64_t principal) const;
  // Its temporary and live ones.
  std::vector<Cursor*> in_memory_of(int64_t principal);
  // Whether that cursor exists, and is owed a message that it has sent before.
  bool still_owes(store::CursorId id, Offset offset);
  // The earliest notBefore among a group's grants.
  uint64_t not_before_of_group(const store::CursorKey& key);
  uint32_t erasure_changes() const { return store_.erasures.changes(); }
  store::Lifetimes& lifetimes() { return store_.lifetimes; }
  KeptLetters& letters() { return letters_; }
  // Calls visit(Sharers&) for each filter that matches.
  template <typename Visitor>
  void match(std::string_view topic, Visitor visit) {
    by_filter_.match(topic, visit);
  }

  // ---- Inside a transaction. Memory changes once that has committed.

  void create(store::Transaction& transaction, store::CursorKey key, Offset next,
              uint64_t idle_since_unix_ms);
  // At most once for each cursor in one transaction.
  void change(store::Transaction& transaction, Cursor& cursor, CursorChange change);
  // The caller removes it from memory after the commit.
  void erase(store::CursorId id);

  // ---- In memory

  // A temporary or a live one.
  Cursor& add_in_memory(store::CursorKey key, Offset next, Cursor::Kind kind);
  // It has no members.
  void remove(Cursor& cursor);
  // The same, and its row is deleted, or on a full disk goes with the next write.
  void forget(Cursor& cursor);

  void mark_unsaved(Cursor& cursor);
  size_t unsaved() const { return unsaved_.size() + forgotten_.size(); }
  std::vector<store::CursorId> unsaved_ids() const { return {unsaved_.rbegin(), unsaved_.rend()}; }
  // On a full disk a few large cursors may wait, rather than take the reserve from everybody's
  // acknowledgements.
  enum class Urgency { large_may_wait, all };
  // Saves cursors from the end of `ids` in one transaction, as far as the budget goes, and takes them off.
  // False if the disk is full.
  bool save(std::vector<store::CursorId>& ids, Urgency urgency, Budget& budget);
  bool save_all();

  // Groups with a message that is out of attempts.
  const absl::btree_set<store::CursorId>& with_dead() const { return with_dead_; }
  void note_dead(Cursor& cursor);

  // The earliest offset at which a cursor has been started or moved since the last call, or else UINT64_MAX.
  // Retention must look again at what it was about to remove from there on.
  Offset take_earliest_start() { return std::exchange(earliest_start_, UINT64_MAX); }
  // While this is set, no SUBSCRIBE may move a cursor back among the carried messages. Retention sets it when
  // such moves keep making it start again, since commits would end up waiting for it.
  bool refuses_rewinds = false;

 private:
  using KeyView = std::tuple<int64_t, std::string_view, std::string_view>;
  static KeyView view_of(const store::CursorKey& key) { return {key.principal, key.filter, key.name}; }

  store::Progress starting_at(Offset next) const;
  Cursor& add(store::SavedCursor saved, Cursor::Kind kind);
  void write(store::Transaction& transaction, const store::SavedCursor& saved);
  void erase_forgotten(store::Transaction& transaction);

  store::Store& store_;
  const Settings& settings_;
  store::CursorId last_id_;
  absl::btree_map<store::CursorId, std::unique_ptr<Cursor>> by_id_;
  absl::btree_map<KeyView, Cursor*> by_key_;
  absl::btree_set<std::pair<int64_t, store::CursorId>> in_memory_;  // By principal.
  absl::flat_hash_map<int64_t, uint32_t> count_by_principal_;
  routing::FilterTree<Sharers> by_filter_;
  absl::btree_set<store::CursorId> unsaved_;
  std::vector<store::CursorId> forgotten_;
  absl::btree_set<store::CursorId> with_dead_;
  Offset earliest_start_ = UINT64_MAX;
  KeptLetters letters_{store_, settings_, [this](store::CursorId id) { return find(id); }};
};

}  // namespace pssp::delivery
