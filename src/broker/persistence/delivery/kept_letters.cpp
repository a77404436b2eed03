#include "broker/persistence/delivery/kept_letters.h"

#include <algorithm>
#include <array>

namespace pssp::delivery {
namespace {

constexpr auto kSweepInterval = std::chrono::seconds(1);
constexpr size_t kMaxGivenUpAtOnce = 256;

#define PSSP_SELECT_LETTERS \
  "SELECT id, cursor, share_group, topic, sequence, died_ms, attempts, reason, detail FROM dead_letters "

std::string_view to_string(FailureReason reason) {
  constexpr std::array<std::string_view, 5> kNames = {"unknown", "refused", "timeout", "connection_lost",
                                                      "rejected"};
  return kNames[static_cast<size_t>(reason)];
}

}  // namespace

void KeptLetters::load() {
  store_.erasures.add_hook([this](store::Transaction& transaction, const store::Erasure& erasure) {
    erase(transaction, erasure);
  });
  std::vector<LetterId> orphans;
  for (store::Query row = store_.database.query(
           "SELECT id, cursor, topic, original, bytes, expires_ms, stored_ms, letter FROM dead_letters");
       row.next();) {
    const auto id = static_cast<LetterId>(row.integer(0));
    Cursor* cursor = find_cursor_(static_cast<store::CursorId>(row.integer(1)));
    if (cursor == nullptr) {
      orphans.push_back(id);  // Only a salvage leaves these.
      continue;
    }
    const Letter letter{{row.integer(3), 0, static_cast<uint32_t>(row.integer(4)), row.integer(5)},
                        row.text(2),
                        row.integer(6),
                        row.integer(7)};
    Shelf& shelf = shelves_[cursor->id()];
    if (letter.copy == 0 && cursor->backlog().find(letter.original.offset) != nullptr) {
      shelf.pending[letter.original.offset] = {id, letter};
    } else {
      shelve(shelf, id, letter);
    }
  }
  if (orphans.empty()) return;
  std::ignore = store_.committer.commit([&](store::Transaction&) {
    for (const LetterId id : orphans) delete_row(id);
  });
}

size_t KeptLetters::count(store::CursorId cursor) const {
  return of(cursor).size();
}

const KeptLetters::Letters& KeptLetters::of(store::CursorId cursor) const {
  static const Letters kNone;
  const auto found = shelves_.find(cursor);
  return found == shelves_.end() ? kNone : found->second.letters;
}

std::vector<Offset> KeptLetters::kept_in(OffsetRange range) const {
  std::vector<Offset> offsets;
  std::unique_copy(kept_.lower_bound(range.first), kept_.lower_bound(range.end), std::back_inserter(offsets));
  return offsets;
}

void KeptLetters::shelve(Shelf& shelf, LetterId id, const Letter& letter) {
  shelf.letters.emplace(id, letter);
  shelf.bytes += letter.original.bytes;
  totals_.bytes += letter.original.bytes;
  ++totals_.letters;
  kept_.insert(letter.original.offset);
  if (letter.copy != 0) kept_.insert(letter.copy);
}

std::optional<KeptLetters::Letter> KeptLetters::unshelve(Shelf& shelf, LetterId id) {
  const auto found = shelf.letters.find(id);
  if (found == shelf.letters.end()) return std::nullopt;
  Letter letter = std::move(found->second);
  shelf.letters.erase(found);
  shelf.bytes -= letter.original.bytes;
  totals_.bytes -= letter.original.bytes;
  --totals_.letters;
  kept_.erase(kept_.find(letter.original.offset));
  if (letter.copy != 0) kept_.erase(kept_.find(letter.copy));
  return letter;
}

void KeptLetters::delete_row(LetterId id) {
  store_.database.run("DELETE FROM dead_letters WHERE id = ?", id);
}

void KeptLetters::add_pending(store::Transaction& transaction, Cursor& cursor, const Facts& facts,
                              uint64_t unix_ms) {
  const Posting& original = facts.original;
  const LastFailure* failure = cursor.last_failure(original.offset);
  // A row from before a restart knows more than the cursor does.
  if (failure == nullptr && shelves_[cursor.id()].pending.contains(original.offset)) return;
  // There may be an earlier one, if the message was retried or the cursor moved back.
  const auto earlier = static_cast<LetterId>(store_.database.integer(
      "SELECT id FROM dead_letters WHERE cursor = ? AND original = ?", cursor.id(), original.offset));
  if (earlier != 0) delete_row(earlier);

  const Letter letter{original, std::string(store_.log.topics()[original.topic].name), facts.stored_unix_ms};
  const auto id = static_cast<LetterId>(store_.database.integer(
      "INSERT INTO dead_letters (cursor, share_group, original, letter, topic, sequence, bytes, stored_ms, "
      "expires_ms, died_ms, attempts, reason, detail) VALUES (?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
      "RETURNING id",
      cursor.id(), cursor.key().name, original.offset, letter.topic, facts.sequence, letter.original.bytes,
      letter.stored_unix_ms, letter.original.expires_unix_ms, unix_ms, facts.attempts,
      to_string(failure != nullptr ? failure->reason : FailureReason::unknown),
      failure != nullptr ? std::string_view(failure->detail) : std::string_view("")));
  transaction.after_commit([this, cursor = cursor.id(), earlier, id, letter] {
    Shelf& shelf = shelves_[cursor];
    unshelve(shelf, earlier);
    shelf.pending[letter.original.offset] = {id, letter};
  });
}

void KeptLetters::note_saved(store::Transaction& transaction, const store::SavedCursor& saved) {
  const auto shelf = shelves_.find(saved.id);
  if (shelf == shelves_.end()) return;
  std::vector<Offset> settled;
  auto listed = saved.progress.unsettled.begin();
  for (const auto& [original, row] : shelf->second.pending) {
    while (listed != saved.progress.unsettled.end() && listed->posting.offset < original) ++listed;
    if (listed == saved.progress.unsettled.end() || listed->posting.offset != original)
      settled.push_back(original);
  }
  remove_pending(transaction, saved.id, std::move(settled));
}

void KeptLetters::remove_pending(store::Transaction& transaction, store::CursorId cursor,
                                 std::vector<Offset> originals) {
  if (originals.empty()) return;
  for (const Offset original : originals) delete_row(shelves_.at(cursor).pending.at(original).first);
  transaction.after_commit([this, cursor, originals = std::move(originals)] {
    for (const Offset original : originals) shelves_[cursor].pending.erase(original);
  });
}

void KeptLetters::reopen(store::Transaction& transaction, store::CursorId cursor, std::vector<LetterId> ids) {
  for (const LetterId id : ids) store_.database.run("UPDATE dead_letters SET letter = 0 WHERE id = ?", id);
  transaction.after_commit([this, cursor, ids = std::move(ids)] {
    Shelf& shelf = shelves_[cursor];
    for (const LetterId id : ids) {
      Letter letter = unshelve(shelf, id).value();
      letter.copy = 0;
      shelf.pending[letter.original.offset] = {id, letter};
    }
  });
}

void KeptLetters::remove(store::Transaction& transaction, store::CursorId cursor, std::vector<LetterId> ids) {
  if (ids.empty()) return;
  for (const LetterId id : ids) delete_row(id);
  transaction.after_commit([this, cursor, ids = std::move(ids)] {
    for (const LetterId id : ids) unshelve(shelves_[cursor], id);
  });
}

void KeptLetters::delete_rows_of(store::CursorId cursor) {
  if (shelves_.contains(cursor)) store_.database.run("DELETE FROM dead_letters WHERE cursor = ?", cursor);
}

void KeptLetters::forget(store::CursorId cursor) {
  const auto found = shelves_.find(cursor);
  if (found == shelves_.end()) return;
  Shelf& shelf = found->second;
  while (!shelf.letters.empty()) unshelve(shelf, shelf.letters.begin()->first);
  shelves_.erase(found);
}

void KeptLetters::erase(store::Transaction& transaction, const store::Erasure& erasure) {
  const auto is_covered = [&](const Letter& letter) {
    return letter.original.offset < erasure.before_offset && erasure.matches(letter.topic);
  };
  for (const auto& [cursor, shelf] : shelves_) {
    std::vector<LetterId> ids;
    for (const auto& [id, letter] : shelf.letters) {
      if (is_covered(letter)) ids.push_back(id);
    }
    remove(transaction, cursor, std::move(ids));
    std::vector<Offset> originals;
    for (const auto& [original, row] : shelf.pending) {
      if (is_covered(row.second)) originals.push_back(original);
    }
    remove_pending(transaction, cursor, std::move(originals));
  }
}

void KeptLetters::note_stored(std::span<const Stored> stored, Now now) {
  std::vector<std::pair<LetterId, Offset>> copies;
  for (const auto& [cursor, original, copy] : stored) {
    const auto shelf = shelves_.find(cursor);
    if (shelf == shelves_.end() || !shelf->second.pending.contains(original)) continue;
    auto [id, letter] = shelf->second.pending.extract(original).mapped();
    letter.copy = copy;
    shelve(shelf->second, id, letter);
    copies.emplace_back(id, copy);
  }
  // If this fails they are letters all the same. Only their copies lose their hold on the log at a restart.
  std::ignore = store_.committer.commit([&](store::Transaction&) {
    for (const auto& [id, copy] : copies)
      store_.database.run("UPDATE dead_letters SET letter = ? WHERE id = ?", copy, id);
  });
  for (const Stored& each : stored) {
    if (std::optional<json::Object> letter = describe(each.cursor, each.original, now))
      made_log_.write(now.steady, log::Level::warning, "a message became a dead letter", std::move(*letter));
  }
}

bool KeptLetters::is_past_age(const Letter& letter) const {
  if (letter.rule_changes != store_.lifetimes.rule_changes()) {
    const std::chrono::milliseconds max_age = settings_->retention.max_age_of(letter.topic);
    letter.aged_unix_ms = letter.stored_unix_ms + max_age.count();
    letter.rule_changes = store_.lifetimes.rule_changes();
  }
  return letter.aged_unix_ms <= store_.lifetimes.unix_ms();
}

std::vector<json::Object> KeptLetters::list(std::string_view group, LetterId after, size_t limit, Now now) {
  store::Query row =
      group.empty() ? store_.database.query(PSSP_SELECT_LETTERS "WHERE id > ? ORDER BY id", after)
                    : store_.database.query(
                          PSSP_SELECT_LETTERS "WHERE share_group = ? AND id > ? ORDER BY id", group, after);
  std::vector<json::Object> items;
  while (items.size() < limit && row.next()) {
    if (std::optional<json::Object> item = describe(row, now)) items.push_back(std::move(*item));
  }
  return items;
}

std::optional<json::Object> KeptLetters::describe(store::CursorId cursor, Offset original, Now now) {
  if (!kept_.contains(original)) return std::nullopt;
  store::Query row =
      store_.database.query(PSSP_SELECT_LETTERS "WHERE cursor = ? AND original = ?", cursor, original);
  return row.next() ? describe(row, now) : std::nullopt;
}

// Null for a pending row, and for a letter that the next sweep will give up.
std::optional<json::Object> KeptLetters::describe(const store::Query& row, Now now) {
  const auto cursor = static_cast<store::CursorId>(row.integer(1));
  const Letters& letters = of(cursor);
  const auto found = letters.find(static_cast<LetterId>(row.integer(0)));
  if (found == letters.end() || is_past_age(found->second)) return std::nullopt;
  const Letter& letter = found->second;
  json::Object item{{"id", found->first},
                    {"shareGroup", row.text(2)},
                    {"filter", find_cursor_(cursor)->key().filter},
                    {"topic", row.text(3)},
                    {"sequence", row.integer(4)},
                    {"offset", letter.original.offset},
                    {"bytes", letter.original.bytes},
                    {"storedAt", letter.stored_unix_ms},
                    {"diedAt", row.integer(5)},
                    {"attempts", row.integer(6)},
                    {"reason", row.text(7)}};
  if (!row.bytes(8).empty()) item.set("detail", row.text(8));
  if (letter.original.has_expired(now.unix_ms())) item.set("expired", true);
  return item;
}

#undef PSSP_SELECT_LETTERS

void KeptLetters::keep_up(Now now, Budget& budget, messages::StorageStats& stats) {
  if (totals_.letters > 0 && !sweep_from_ && now.steady >= next_sweep_) {
    next_sweep_ = now.steady + kSweepInterval;
    sweep_from_.emplace(0, 0);
    is_disk_full_ = false;
  }
  if (const std::optional<store::CursorId> cursor = is_disk_full_ ? std::nullopt : find_overfull()) {
    trim(*cursor, now, budget, stats);
  } else if (sweep_from_) {
    sweep(now, budget, stats);
  }
  stats.dead_letters = totals_.letters;
  stats.dead_letter_bytes = totals_.bytes;
}

void KeptLetters::give_up_in(OffsetRange range, Now now, Budget& budget, messages::StorageStats& stats) {
  if (kept_.lower_bound(range.first) == kept_.lower_bound(range.end)) return;
  for (const auto& [cursor, shelf] : shelves_) {
    std::vector<LetterId> ids;
    for (const auto& [id, letter] : shelf.letters) {
      if (range.holds(letter.original.offset)) ids.push_back(id);
    }
    give_up(cursor, std::move(ids), "a full disk", now, budget, stats);
  }
}

Instant KeptLetters::next_deadline() const {
  if (sweep_from_ || (!is_disk_full_ && find_overfull())) return {};
  return totals_.letters > 0 ? next_sweep_ : kNever;
}

// One letter is kept whatever its size. Beyond the limit that all share, the group with the most pays.
std::optional<store::CursorId> KeptLetters::find_overfull() const {
  const config::Retention& limits = settings_->retention;
  if (totals_.letters > 1 && totals_.bytes > limits.dead_letter_max_bytes) {
    return std::max_element(shelves_.begin(), shelves_.end(),
                            [](const auto& a, const auto& b) { return a.second.bytes < b.second.bytes; })
        ->first;
  }
  if (totals_.letters <= limits.dead_letters_per_group) return std::nullopt;
  for (const auto& [cursor, shelf] : shelves_) {
    if (shelf.letters.size() > limits.dead_letters_per_group) return cursor;
  }
  return std::nullopt;
}

void KeptLetters::trim(store::CursorId cursor, Now now, Budget& budget, messages::StorageStats& stats) {
  const config::Retention& limits = settings_->retention;
  const Letters& letters = of(cursor);
  const bool has_too_many = letters.size() > limits.dead_letters_per_group;
  std::vector<LetterId> ids;
  Totals left = totals_;
  for (auto oldest = letters.begin(); oldest != letters.end() && ids.size() < kMaxGivenUpAtOnce; ++oldest) {
    const bool is_over = has_too_many ? letters.size() - ids.size() > limits.dead_letters_per_group
                                      : left.letters > 1 && left.bytes > limits.dead_letter_max_bytes;
    if (!is_over) break;
    ids.push_back(oldest->first);
    --left.letters;
    left.bytes -= oldest->second.original.bytes;
  }
  give_up(cursor, std::move(ids), has_too_many ? "dead_letters_per_group" : "dead_letter_max_bytes", now,
          budget, stats);
}

void KeptLetters::sweep(Now now, Budget& budget, messages::StorageStats& stats) {
  const auto shelf = shelves_.lower_bound(sweep_from_->first);
  if (shelf == shelves_.end()) return sweep_from_.reset();
  const store::CursorId cursor = shelf->first;
  const Letters& letters = shelf->second.letters;
  std::vector<LetterId> ids;
  auto letter = letters.lower_bound(cursor == sweep_from_->first ? sweep_from_->second : 0);
  for (size_t seen = 0; letter != letters.end() && ids.size() < kMaxGivenUpAtOnce; ++letter) {
    if (seen > 0 && budget.is_spent()) break;
    if (is_past_age(letter->second)) ids.push_back(letter->first);
    if (++seen % store::cost::kPostingsPerOperation == 0) budget.spend(1);
  }
  sweep_from_ =
      letter == letters.end() ? std::pair(cursor + 1, LetterId{0}) : std::pair(cursor, letter->first);
  give_up(cursor, std::move(ids), "max_age_seconds", now, budget, stats);
}

void KeptLetters::give_up(store::CursorId cursor, std::vector<LetterId> ids, std::string_view limit, Now now,
                          Budget& budget, messages::StorageStats& stats) {
  if (ids.empty()) return;
  const size_t count = ids.size();
  budget.spend(store::cost::kTransaction + store::cost::kSqlWrite * std::ssize(ids));
  is_disk_full_ = !store_.committer.commit(
      [&](store::Transaction& transaction) { remove(transaction, cursor, std::move(ids)); });
  if (is_disk_full_) return;
  stats.dead_letters_given_up += count;
  given_up_log_.write(
      now.steady, log::Level::warning, "dead letters were given up before anybody dealt with them",
      {{"shareGroup", find_cursor_(cursor)->key().name}, {"letters", count}, {"limit", limit}});
}

}  // namespace pssp::delivery
