#include "broker/persistence/delivery/letter_operations.h"

#include <algorithm>
#include <set>

#include "broker/persistence/refusals.h"
#include "common/base/text.h"

namespace pssp::delivery {
namespace {

std::vector<Cursor*> cursors_of_group(CursorSet& cursors, const std::string& group) {
  std::vector<Cursor*> found = cursors.groups();
  std::erase_if(found, [&group](const Cursor* cursor) { return cursor->key().name != group; });
  return found;
}

wire::Error unknown_group_error(const std::string& group) {
  return wire::make_error(wire::code::kNotFound, concat("there is no group ", printable(group)));
}

// Null if the log no longer has it. Calls in the order of the offsets read each segment's index once.
std::optional<Posting> find_posting(store::Log& log, Offset offset) {
  const store::Segment& segment = log.segment_at(offset);
  const std::span<const Posting> postings =
      &segment == &log.tail() ? log.tail_postings() : log.postings_of(segment);
  const auto found = std::ranges::lower_bound(postings, offset, {}, &Posting::offset);
  return found != postings.end() && found->offset == offset ? std::optional(*found) : std::nullopt;
}

// A message that was stored earlier would halt the group, since no member may have it and none may pass it.
// While there is no member, the holder of any of the group's grants may be the next to join.
uint64_t earliest_retry_unix_ms(store::Database& database, const Cursor& group) {
  std::optional<uint64_t> earliest;
  for (const Subscription* member : group.members()) {
    if (member->phase == Subscription::Phase::draining) continue;
    earliest = std::min(earliest.value_or(UINT64_MAX), member->not_before_unix_ms);
  }
  if (earliest) return std::max(*earliest, group.not_before_unix_ms());
  return database.integer("SELECT max(not_before_ms) FROM grants WHERE share_group = ? AND filter = ?",
                          group.key().name, group.key().filter);
}

}  // namespace

wire::Outcome LetterOperations::list(const std::string& group, uint64_t after, size_t limit, Now now) {
  if (!group.empty() && cursors_of_group(cursors_, group).empty()) return unknown_group_error(group);
  std::vector<json::Object> items =
      cursors_.letters().list(group, static_cast<LetterId>(after), limit + 1, now);
  const bool has_more = items.size() > limit;
  if (has_more) items.pop_back();
  json::Object page{{"items", json::Array(items.begin(), items.end())}};
  if (has_more) page.set("next", concat(items.back().integer("id")));
  return page;
}

wire::OrError<std::vector<LetterOperations::Chosen>> LetterOperations::choose(const std::string& group,
                                                                              const Choice& choice) {
  std::vector<Chosen> all;
  for (Cursor* cursor : cursors_of_group(cursors_, group)) all.push_back({cursor});
  if (all.empty()) return unknown_group_error(group);
  const KeptLetters& letters = cursors_.letters();
  if (!choice) {
    for (Chosen& chosen : all) {
      for (const auto& [id, letter] : letters.of(chosen.cursor->id())) chosen.ids.push_back(id);
    }
    return all;
  }
  for (const LetterId id : std::set<LetterId>(choice->begin(), choice->end())) {
    const auto owner = std::find_if(all.begin(), all.end(), [&](const Chosen& chosen) {
      return letters.of(chosen.cursor->id()).contains(id);
    });
    if (owner == all.end())
      return wire::make_error(wire::code::kNotFound, concat(printable(group), " has no dead letter ", id));
    owner->ids.push_back(id);
  }
  return all;
}

wire::Outcome LetterOperations::retry(const std::string& group, const Choice& choice, store::AuditEntry entry,
                                      Now now) {
  wire::OrError<std::vector<Chosen>> all = choose(group, choice);
  if (auto* refusal = std::get_if<wire::Error>(&all)) return std::move(*refusal);
  json::Object result;
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    Counts counts;
    for (const Chosen& chosen : std::get<std::vector<Chosen>>(all)) retry(transaction, chosen, now, counts);
    result = {{"retried", counts.retried}, {"expired", counts.expired}, {"withheld", counts.withheld}};
    entry.detail = result.dump();
    store_.audit.add(entry);
  });
  if (!is_committed) return persistence::disk_full_error();
  return result;
}

void LetterOperations::retry(store::Transaction& transaction, const Chosen& chosen, Now now, Counts& counts) {
  Cursor& cursor = *chosen.cursor;
  const uint64_t earliest_unix_ms = earliest_retry_unix_ms(store_.database, cursor);
  KeptLetters& letters = cursors_.letters();
  CursorChange change;
  std::vector<LetterId> reopened;
  std::vector<LetterId> owed_already;  // The cursor has been moved back to them.
  const KeptLetters::Letters& kept = letters.of(cursor.id());
  std::vector<std::pair<Offset, LetterId>> in_order;
  in_order.reserve(chosen.ids.size());
  for (const LetterId id : chosen.ids) in_order.emplace_back(kept.at(id).original.offset, id);
  std::sort(in_order.begin(), in_order.end());
  for (const auto& [offset, id] : in_order) {
    const KeptLetters::Letter& letter = kept.at(id);
    const std::optional<Posting> original = find_posting(store_.log, offset);
    if (!original || letter.original.has_expired(now.unix_ms()) || letters.is_past_age(letter)) {
      ++counts.expired;
    } else if (letter.stored_unix_ms < earliest_unix_ms) {
      ++counts.withheld;
    } else if (cursor.backlog().owes(*original)) {
      owed_already.push_back(id);
    } else {
      reopened.push_back(id);
      change.revive.push_back(*original);
    }
  }
  if (reopened.empty() && owed_already.empty()) return;
  counts.retried += reopened.size() + owed_already.size();
  cursors_.change(transaction, cursor, std::move(change));
  letters.reopen(transaction, cursor.id(), std::move(reopened));
  letters.remove(transaction, cursor.id(), std::move(owed_already));
  transaction.after_commit([this, &cursor] { exchange_.wake(cursor); });
}

wire::Outcome LetterOperations::drop(const std::string& group, const Choice& choice, store::AuditEntry entry,
                                     Now) {
  wire::OrError<std::vector<Chosen>> all = choose(group, choice);
  if (auto* refusal = std::get_if<wire::Error>(&all)) return std::move(*refusal);
  json::Object result;
  const bool is_committed = store_.committer.commit([&](store::Transaction& transaction) {
    size_t dropped = 0;
    for (Chosen& chosen : std::get<std::vector<Chosen>>(all)) {
      dropped += chosen.ids.size();
      cursors_.letters().remove(transaction, chosen.cursor->id(), std::move(chosen.ids));
    }
    result = {{"dropped", dropped}};
    entry.detail = result.dump();
    store_.audit.add(entry);
  });
  if (!is_committed) return persistence::disk_full_error();
  return result;
}

}  // namespace pssp::delivery
