#include "broker/persistence/delivery/cursor_set.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

constexpr size_t kBytesPerEntry = 16;
constexpr size_t kSmallStateBytes = 512;

Offset floor_of(const store::Progress& progress) {
  Offset floor = progress.unsettled.empty() ? progress.next : progress.unsettled.front().posting.offset;
  for (const store::Progress::Lane& lane : progress.lanes) floor = std::min(floor, lane.next);
  return floor;
}

}  // namespace

CursorSet::CursorSet(store::Store& store, const config::Config& config, Now now)
    : store_(store), last_id_(store.cursors.last_id()) {
  store_.cursors.for_each([&](store::SavedCursor saved) {
    Cursor& cursor = add(std::move(saved), Cursor::Kind::durable, config);
    if (cursor.is_group() || cursor.idle_since_unix_ms != 0) return;
    // It was in use when the broker stopped.
    cursor.idle_since_unix_ms = now.unix_ms();
    mark_unsaved(cursor);
  });
}

void CursorSet::reconfigure(const config::Config& config) {
  for (Cursor* group : of_principal(0)) {
    group->set_policy(config.group(group->key().name));
    note_dead(*group);
  }
}

Cursor* CursorSet::find(store::CursorId id) {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second.get();
}

Cursor* CursorSet::find(const store::CursorKey& key) {
  const auto found = by_key_.find(view_of(key));
  return found == by_key_.end() ? nullptr : found->second;
}

std::vector<Cursor*> CursorSet::of_principal(int64_t principal) {
  std::vector<Cursor*> cursors;
  for (auto entry = by_key_.lower_bound({principal, "", ""});
       entry != by_key_.end() && std::get<0>(entry->first) == principal; ++entry) {
    cursors.push_back(entry->second);
  }
  return cursors;
}

store::SavedCursor CursorSet::describe_new(store::CursorKey key, Offset next, uint64_t idle_since_unix_ms) {
  return {++last_id_, std::move(key), idle_since_unix_ms, {.next = next}};
}

Cursor& CursorSet::add(store::SavedCursor saved, Cursor::Kind kind, const config::Config& config) {
  auto owner = std::make_unique<Cursor>(store_, std::move(saved), kind);
  Cursor& cursor = *owner;
  by_id_.emplace(cursor.id(), std::move(owner));
  if (!cursor.is_live()) by_key_.emplace(view_of(cursor.key()), &cursor);
  by_filter_[cursor.key().filter].push_back(&cursor);
  carried_bytes_ += cursor.feed().carried_bytes();
  if (cursor.is_group()) cursor.set_policy(config.group(cursor.key().name));
  note_dead(cursor);
  return cursor;
}

void CursorSet::rename(Cursor& cursor, std::string name) {
  by_key_.erase(view_of(cursor.key()));
  cursor.rename(std::move(name));
  by_key_.emplace(view_of(cursor.key()), &cursor);
}

void CursorSet::remove(Cursor& cursor) {
  PSSP_CHECK(cursor.members().empty());
  const store::CursorId id = cursor.id();
  Sharers& sharers = by_filter_[cursor.key().filter];
  std::erase(sharers, &cursor);
  if (sharers.empty()) by_filter_.erase(cursor.key().filter);
  if (!cursor.is_live()) by_key_.erase(view_of(cursor.key()));
  carried_bytes_ -= cursor.feed().carried_bytes();
  unsaved_.erase(id);
  with_dead_.erase(id);
  by_id_.erase(id);
}

void CursorSet::mark_unsaved(Cursor& cursor) {
  if (!cursor.is_live()) unsaved_.insert(cursor.id());
}

void CursorSet::note_dead(Cursor& cursor) {
  if (cursor.backlog().dead().empty()) {
    with_dead_.erase(cursor.id());
  } else {
    with_dead_.insert(cursor.id());
  }
}

void CursorSet::write(store::Transaction& transaction, Cursor& cursor, store::SavedCursor saved) {
  uint64_t& carried_bytes = saved.progress.carried_bytes;
  if (carried_bytes > 0) carried_bytes -= store_.carried.erase_before(saved.id, floor_of(saved.progress));
  store_.cursors.write(saved);
  transaction.after_commit([this, &cursor, carried_bytes] {
    carried_bytes_ += carried_bytes - cursor.feed().carried_bytes();
    cursor.feed().set_carried_bytes(carried_bytes);
    cursor.is_awaiting_disk = false;
    unsaved_.erase(cursor.id());
  });
}

void CursorSet::write_unsaved_except(store::Transaction& transaction,
                                     const absl::flat_hash_set<store::CursorId>& written) {
  erase_forgotten(transaction);
  for (const store::CursorId id : unsaved_) {
    Cursor& cursor = *by_id_.at(id);
    if (!written.contains(id)) write(transaction, cursor, cursor.snapshot());
  }
}

void CursorSet::save(size_t limit) {
  if (unsaved_.empty() && forgotten_.empty()) return;
  store::Transaction transaction(store_.database);
  erase_forgotten(transaction);
  auto id = unsaved_.upper_bound(last_written_);
  for (size_t count = std::min(limit, unsaved_.size()); count > 0; --count, ++id) {
    if (id == unsaved_.end()) id = unsaved_.begin();
    Cursor& cursor = *by_id_.at(last_written_ = *id);
    store::SavedCursor saved = cursor.snapshot();
    // On a full disk a few large ones wait, rather than take the reserve from everybody's acknowledgements.
    const size_t bytes = (saved.progress.unsettled.size() + saved.progress.lanes.size()) * kBytesPerEntry;
    const bool may_wait = bytes > kSmallStateBytes && !cursor.is_awaiting_disk;
    if (may_wait && !store_.database.make_room(bytes) && !store_.database.has_spare_reserve(bytes)) continue;
    write(transaction, cursor, std::move(saved));
  }
  transaction.commit();
}

void CursorSet::erase(store::CursorId id) {
  store_.carried.erase_before(id, INT64_MAX);
  store_.cursors.erase(id);
}

void CursorSet::forget(Cursor& cursor) {
  forgotten_.push_back(cursor.id());
  remove(cursor);
}

void CursorSet::erase_forgotten(store::Transaction& transaction) {
  for (const store::CursorId id : forgotten_) erase(id);
  transaction.after_commit([this] { forgotten_.clear(); });
}

}  // namespace pssp::delivery
