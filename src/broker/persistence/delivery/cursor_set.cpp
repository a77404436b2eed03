#include "broker/persistence/delivery/cursor_set.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

constexpr size_t kSavedBytesPerEntry = 16;
constexpr size_t kSmallStateBytes = 512;

}  // namespace

CursorSet::CursorSet(store::Store& store, const Settings& settings, Now now)
    : store_(store), settings_(settings), last_id_(store.cursors.last_id()) {
  // A cursor remembers under which age limits it was placed, so those come first.
  store_.lifetimes.set_rules(settings_->retention);
  store_.lifetimes.advance(now);
  const size_t saved_cursors = store_.database.integer("SELECT count(*) FROM cursors");
  by_filter_.reserve(saved_cursors);
  count_by_principal_.reserve(saved_cursors);
  store_.cursors.for_each([&](store::SavedCursor saved) {
    Cursor& cursor = add(std::move(saved), Cursor::Kind::durable);
    if (cursor.is_group()) cursor.set_not_before(not_before_of_group(cursor.key()));
    if (cursor.is_group() || cursor.idle_since_unix_ms != 0) return;
    // It was in use when the broker stopped.
    cursor.idle_since_unix_ms = now.unix_ms();
    mark_unsaved(cursor);
  });
  // A crash may have come before the cursors were saved with their new notBefore.
  for (store::Query row =
           store_.database.query("SELECT DISTINCT principal FROM grants WHERE not_before_ms > 0");
       row.next();) {
    const std::optional<auth::Principal> owner = store_.principals.find(static_cast<int64_t>(row.integer(0)));
    if (!owner) continue;
    const auth::PackedPrincipal packed(*owner);
    for (Cursor* cursor : of_principal(owner->id))
      cursor->set_not_before(packed.not_before_unix_ms(cursor->key().filter));
  }
  letters_.load();
}

void CursorSet::reconfigure() {
  store_.lifetimes.set_rules(settings_->retention);
  for (Cursor* group : groups()) {
    group->set_policy(settings_->group(group->key().name));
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

size_t CursorSet::count_of_principal(int64_t principal) const {
  const auto found = count_by_principal_.find(principal);
  return found == count_by_principal_.end() ? 0 : found->second;
}

std::vector<Cursor*> CursorSet::in_memory_of(int64_t principal) {
  std::vector<Cursor*> cursors;
  for (auto entry = in_memory_.lower_bound({principal, 0});
       entry != in_memory_.end() && entry->first == principal; ++entry) {
    cursors.push_back(find(entry->second));
  }
  return cursors;
}

bool CursorSet::still_owes(store::CursorId id, Offset offset) {
  Cursor* cursor = find(id);
  if (cursor == nullptr) return false;
  Backlog& backlog = cursor->backlog();
  Budget unlimited = Budget::unlimited();
  if (!cursor->is_group()) backlog.list_sent_through(offset, unlimited);
  const Backlog::Entry* entry = backlog.find(offset);
  if (entry == nullptr || entry->state == Backlog::State::leftover) return false;
  return !cursor->feed().is_forbidden(entry->posting);
}

uint64_t CursorSet::not_before_of_group(const store::CursorKey& key) {
  return store_.database.integer("SELECT min(not_before_ms) FROM grants WHERE share_group = ? AND filter = ?",
                                 key.name, key.filter);
}

store::Progress CursorSet::starting_at(Offset next) const {
  return {.next = next, .placed_unix_ms = store_.lifetimes.unix_ms()};
}

void CursorSet::create(store::Transaction& transaction, store::CursorKey key, Offset next,
                       uint64_t idle_since_unix_ms) {
  store::SavedCursor saved{++last_id_, std::move(key), idle_since_unix_ms, starting_at(next)};
  write(transaction, saved);
  transaction.after_commit([this, saved = std::move(saved)] {
    earliest_start_ = std::min(earliest_start_, saved.progress.next);
    add(saved, Cursor::Kind::durable);
  });
}

void CursorSet::change(store::Transaction& transaction, Cursor& cursor, CursorChange change) {
  store::SavedCursor saved = cursor.snapshot();
  // A move never goes back behind the cursor's floor into carried messages, so only there do forfeits remain.
  const bool is_among_carried = change.move_to && *change.move_to < store_.log.begin();
  if (change.move_to) {
    saved.progress = starting_at(*change.move_to);
    if (is_among_carried) saved.progress.forfeited = cursor.feed().forfeited();
  }
  std::vector<store::Progress::Unsettled>& unsettled = saved.progress.unsettled;
  for (const Posting& posting : change.revive) unsettled.push_back({.posting = posting, .was_sent = true});
  std::sort(unsettled.begin(), unsettled.end(),
            [](const auto& a, const auto& b) { return a.posting.offset < b.posting.offset; });
  if (change.name) saved.key.name = *change.name;
  if (change.idle_since_unix_ms) saved.idle_since_unix_ms = *change.idle_since_unix_ms;
  write(transaction, saved);

  transaction.after_commit([this, &cursor, is_among_carried, placed_unix_ms = saved.progress.placed_unix_ms,
                            change = std::move(change)] {
    if (change.move_to) {
      if (!is_among_carried) cursor.feed().forget_forfeits_before(UINT64_MAX);
      cursor.move_to(*change.move_to, placed_unix_ms);
      earliest_start_ = std::min(earliest_start_, *change.move_to);
      note_dead(cursor);
    }
    for (const Posting& posting : change.revive) {
      cursor.revive(posting);
      earliest_start_ = std::min(earliest_start_, posting.offset);
    }
    if (change.name) {
      by_key_.erase(view_of(cursor.key()));
      cursor.rename(*change.name);
      by_key_.emplace(view_of(cursor.key()), &cursor);
    }
    if (change.idle_since_unix_ms) cursor.idle_since_unix_ms = *change.idle_since_unix_ms;
  });
}

void CursorSet::erase(store::CursorId id) {
  store_.cursors.erase(id);
  letters_.delete_rows_of(id);
}

Cursor& CursorSet::add_in_memory(store::CursorKey key, Offset next, Cursor::Kind kind) {
  earliest_start_ = std::min(earliest_start_, next);
  return add({++last_id_, std::move(key), 0, starting_at(next)}, kind);
}

Cursor& CursorSet::add(store::SavedCursor saved, Cursor::Kind kind) {
  auto owner = std::make_unique<Cursor>(store_, std::move(saved), kind);
  Cursor& cursor = *owner;
  by_id_.emplace_hint(by_id_.end(), cursor.id(), std::move(owner));
  by_filter_[cursor.key().filter].emplace(cursor.id(), &cursor);
  if (cursor.is_durable()) {
    by_key_.emplace(view_of(cursor.key()), &cursor);
    ++count_by_principal_[cursor.key().principal];
  } else {
    in_memory_.emplace(cursor.key().principal, cursor.id());
  }
  if (cursor.is_group()) cursor.set_policy(settings_->group(cursor.key().name));
  note_dead(cursor);
  return cursor;
}

void CursorSet::remove(Cursor& cursor) {
  PSSP_CHECK(cursor.members().empty());
  const store::CursorId id = cursor.id();
  const store::CursorKey& key = cursor.key();
  Sharers& sharers = by_filter_[key.filter];
  sharers.erase(id);
  if (sharers.empty()) by_filter_.erase(key.filter);
  if (cursor.is_durable()) {
    by_key_.erase(view_of(key));
    if (--count_by_principal_[key.principal] == 0) count_by_principal_.erase(key.principal);
  } else {
    in_memory_.erase({key.principal, id});
  }
  unsaved_.erase(id);
  with_dead_.erase(id);
  letters_.forget(id);
  by_id_.erase(id);
}

void CursorSet::forget(Cursor& cursor) {
  forgotten_.push_back(cursor.id());
  remove(cursor);
  std::ignore =
      store_.committer.commit([this](store::Transaction& transaction) { erase_forgotten(transaction); });
}

void CursorSet::mark_unsaved(Cursor& cursor) {
  if (cursor.is_durable()) unsaved_.insert(cursor.id());
}

void CursorSet::note_dead(Cursor& cursor) {
  if (cursor.backlog().dead().empty()) {
    if (with_dead_.erase(cursor.id()) > 0) cursor.forget_failures();
  } else {
    with_dead_.insert(cursor.id());
  }
}

// A forgotten cursor's row must not outlast the writing of a new cursor with its key.
void CursorSet::write(store::Transaction& transaction, const store::SavedCursor& saved) {
  erase_forgotten(transaction);
  store_.cursors.write(saved);
  letters_.note_saved(transaction, saved);
  transaction.after_commit([this, id = saved.id] { unsaved_.erase(id); });
}

void CursorSet::erase_forgotten(store::Transaction& transaction) {
  if (forgotten_.empty()) return;
  for (const store::CursorId id : forgotten_) erase(id);
  transaction.after_commit([this] { forgotten_.clear(); });
}

bool CursorSet::save(std::vector<store::CursorId>& ids, Urgency urgency, Budget& budget) {
  while (!ids.empty() && !unsaved_.contains(ids.back())) ids.pop_back();
  if (ids.empty() && forgotten_.empty()) return true;
  size_t left = ids.size();
  const bool is_saved = store_.committer.commit([&](store::Transaction& transaction) {
    erase_forgotten(transaction);
    while (left > 0 && (left == ids.size() || !budget.is_spent())) {
      const store::CursorId id = ids[--left];
      if (!unsaved_.contains(id)) continue;
      const store::SavedCursor saved = by_id_.at(id)->snapshot();
      const size_t entries = saved.progress.unsettled.size() + saved.progress.lanes.size();
      const size_t bytes = entries * kSavedBytesPerEntry;
      budget.spend(store::cost::kSqlWrite + entries / 2);
      const bool may_wait = urgency == Urgency::large_may_wait && bytes > kSmallStateBytes;
      if (may_wait && !store_.database.make_room(bytes) && !store_.database.has_spare_reserve(bytes))
        continue;
      write(transaction, saved);
    }
  });
  budget.spend(store::cost::kTransaction);
  if (is_saved) ids.resize(left);
  return is_saved;
}

bool CursorSet::save_all() {
  std::vector<store::CursorId> ids = unsaved_ids();
  Budget unlimited = Budget::unlimited();
  return save(ids, Urgency::large_may_wait, unlimited);
}

}  // namespace pssp::delivery
