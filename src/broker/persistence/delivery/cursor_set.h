#pragma once

#include <absl/container/btree_map.h>
#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_set.h>

#include <memory>
#include <tuple>

#include "broker/persistence/delivery/cursor.h"
#include "broker/routing/filter_tree.h"

namespace pssp::delivery {

// Owns every cursor, and keeps the durable ones' rows in step with them.
class CursorSet {
 public:
  using Sharers = std::vector<Cursor*>;  // The cursors of one filter.

  // Loads them.
  CursorSet(store::Store& store, const config::Config& config, Now now);

  void reconfigure(const config::Config& config);

  size_t durable() const { return by_key_.size(); }
  const absl::btree_map<store::CursorId, std::unique_ptr<Cursor>>& by_id() const { return by_id_; }
  Cursor* find(store::CursorId id);
  Cursor* find(const store::CursorKey& key);
  // The durable cursors of a principal, or with 0 those of the groups.
  std::vector<Cursor*> of_principal(int64_t principal);
  // Calls visit(Sharers&) for each filter that matches.
  template <typename Visitor>
  void match(std::string_view topic, Visitor visit) {
    by_filter_.match(topic, visit);
  }

  // ---- In memory

  store::SavedCursor describe_new(store::CursorKey key, Offset next, uint64_t idle_since_unix_ms);
  Cursor& add(store::SavedCursor saved, Cursor::Kind kind, const config::Config& config);
  void rename(Cursor& cursor, std::string name);
  // It has no members.
  void remove(Cursor& cursor);
  // The same, and its row goes with the next save.
  void forget(Cursor& cursor);

  void mark_unsaved(Cursor& cursor);
  size_t unsaved() const { return unsaved_.size() + forgotten_.size(); }
  // Saves up to `limit` of those, taking turns, in a transaction of its own. Throws StorageFull.
  void save(size_t limit = SIZE_MAX);
  // Groups with a message that is out of attempts.
  const absl::btree_set<store::CursorId>& with_dead() const { return with_dead_; }
  void note_dead(Cursor& cursor);

  // ---- Inside a transaction

  // Once for each cursor. `saved` is a snapshot, changed to what the cursor will be once the transaction has
  // committed.
  void write(store::Transaction& transaction, Cursor& cursor, store::SavedCursor saved);
  void write_unsaved_except(store::Transaction& transaction,
                            const absl::flat_hash_set<store::CursorId>& written);
  // The caller removes it from memory after the commit.
  void erase(store::CursorId id);

  uint64_t carried_bytes() const { return carried_bytes_; }

 private:
  using KeyView = std::tuple<int64_t, std::string_view, std::string_view>;
  static KeyView view_of(const store::CursorKey& key) { return {key.principal, key.filter, key.name}; }

  void erase_forgotten(store::Transaction& transaction);

  store::Store& store_;
  store::CursorId last_id_;
  absl::btree_map<store::CursorId, std::unique_ptr<Cursor>> by_id_;
  absl::btree_map<KeyView, Cursor*> by_key_;
  routing::FilterTree<Sharers> by_filter_;
  absl::btree_set<store::CursorId> unsaved_;
  std::vector<store::CursorId> forgotten_;
  store::CursorId last_written_ = 0;
  absl::btree_set<store::CursorId> with_dead_;
  uint64_t carried_bytes_ = 0;
};

}  // namespace pssp::delivery
