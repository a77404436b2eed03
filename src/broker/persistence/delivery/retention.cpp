#include "broker/persistence/delivery/retention.h"

#include <absl/container/btree_map.h>

#include <algorithm>

namespace pssp::delivery {
namespace {

constexpr int kMaxSegmentsPerCall = 4;
// The log has at least this many segments, by size and by age, so that each removal is a small step.
constexpr int kMinSegments = 16;
constexpr auto kBlockedRetry = std::chrono::milliseconds(50);
constexpr int64_t kMeasuringBudget = 32'768;
constexpr size_t kMaxCarriedPerCall = 4096;
constexpr size_t kMaxCursorsPerCall = 1024;

uint64_t microseconds_before(Now now, std::chrono::microseconds age) {
  return now.unix_us - std::min<uint64_t>(now.unix_us, age.count());
}

}  // namespace

void Retention::Claim::count(const Posting& posting, uint64_t unix_ms) {
  owed.add(posting);
  if (posting.has_expired(unix_ms)) return;
  unexpired.add(posting);
  last_unexpired = posting.offset;
}

bool Retention::make_room(uint64_t incoming_bytes, Now now) {
  store::Log& log = store_.log;
  for (int removed = 0; bytes() + incoming_bytes > settings().max_bytes && log.bytes() > 0; ++removed) {
    if (removed == kMaxSegmentsPerCall) return true;
    if (is_blocked_ && now.steady < next_attempt_while_blocked_) return false;
    if (log.segments().empty()) log.seal();
    is_blocked_ = !remove_oldest_segment(Cause::size, now);
    next_attempt_while_blocked_ = now.steady + kBlockedRetry;
  }
  is_blocked_ = false;
  return false;
}

void Retention::seal_if_ripe(Now now) {
  using std::chrono::seconds;
  const seconds max_tail_age =
      std::clamp<seconds>(settings().max_age / kMinSegments, seconds(1), seconds(3600));
  if (store_.log.is_tail_ripe(settings().max_bytes / kMinSegments, microseconds_before(now, max_tail_age))) {
    store_.log.seal();
  }
}

bool Retention::remove_old(Now now) {
  const uint64_t before = microseconds_before(now, settings().max_age);
  if (exchange_.cursors().carried_bytes() > 0 && remove_old_carried(before, now)) return true;
  const auto& segments = store_.log.segments();
  if (segments.empty() || segments.front().last_stored_unix_us >= before) return false;
  return remove_oldest_segment(Cause::age, now);
}

bool Retention::remove_oldest_segment(Cause cause, Now now) {
  const store::Segment segment = store_.log.segments().front();
  std::vector<Claim> claims = find_claims(segment, now);
  if (cause == Cause::size) {
    choose_carried(claims);
    const auto loses_work = [](const Claim& claim) {
      return claim.cursor->is_group() && claim.unexpired.messages > 0 && !claim.is_carried;
    };
    if (settings().when_full == config::WhenFull::refuse &&
        std::any_of(claims.begin(), claims.end(), loses_work)) {
      return false;
    }
  }

  store::Transaction transaction(store_.database);
  absl::flat_hash_set<store::CursorId> written;
  for (const Claim& claim : claims) {
    written.insert(claim.cursor->id());
    if (claim.is_carried) {
      write_carried(transaction, claim, now);
    } else {
      write_loss(transaction, claim, segment.first_offset, segment.end_offset);
    }
  }
  // Otherwise a crash could bring back a cursor that waits for a message which it had settled, and which is
  // gone.
  exchange_.cursors().write_unsaved_except(transaction, written);
  store_.log.drop_oldest_segment(transaction);
  transaction.commit();
  return true;
}

std::vector<Retention::Claim> Retention::find_claims(const store::Segment& segment, Now now) {
  CursorSet& cursors = exchange_.cursors();
  const auto is_behind = [&](Cursor* cursor) { return cursor->backlog().floor() < segment.end_offset; };
  if (std::none_of(cursors.by_id().begin(), cursors.by_id().end(),
                   [&](const auto& entry) { return is_behind(entry.second.get()); })) {
    return {};
  }

  // Each topic is matched once, and each filter counted once for all the cursors that are owed the whole of
  // it.
  struct Share {
    const CursorSet::Sharers* sharers = nullptr;
    std::shared_ptr<std::vector<Posting>> postings;
  };
  absl::btree_map<store::CursorId, Share> shares;  // By the first sharer, for an order that repeats.
  absl::flat_hash_map<TopicId, absl::InlinedVector<std::vector<Posting>*, 2>> lists_by_topic;
  for (const Posting& posting : store_.log.postings_of(segment)) {
    const auto found = lists_by_topic.try_emplace(posting.topic);
    auto& lists = found.first->second;
    if (found.second) {
      cursors.match(store_.log.topics()[posting.topic].name, [&](const CursorSet::Sharers& sharers) {
        Share& share = shares[sharers.front()->id()];
        if (!share.postings) share = {&sharers, std::make_shared<std::vector<Posting>>()};
        lists.push_back(share.postings.get());
      });
    }
    for (std::vector<Posting>* list : lists) list->push_back(posting);
  }

  std::vector<Claim> claims;
  for (const auto& [first_sharer, share] : shares) {
    Claim whole;
    for (const Posting& posting : *share.postings) whole.count(posting, now.unix_ms());
    for (Cursor* cursor : *share.sharers) {
      if (!is_behind(cursor)) continue;
      const Backlog& backlog = cursor->backlog();
      const bool owes_all = backlog.frontier() <= share.postings->front().offset;
      Claim claim = owes_all ? whole : Claim();
      for (const Posting& posting : owes_all ? std::span<const Posting>() : *share.postings) {
        if (backlog.owes(posting)) claim.count(posting, now.unix_ms());
      }
      claim.cursor = cursor;
      claim.postings = share.postings;
      if (claim.owed.messages > 0) claims.push_back(std::move(claim));
    }
  }
  return claims;
}

// Measuring a backlog reads the index, so there is a budget for it. The largest claims are the likeliest to
// have a large backlog, and are measured first.
void Retention::judge_backlogs(std::vector<Claim>& claims) {
  const uint64_t small_bytes = settings().carry_over_bytes;
  Budget budget(kMeasuringBudget);
  // Cursors that are owed all of one filter from here on, and have carried as much, have the same backlog.
  absl::flat_hash_map<std::pair<const void*, uint64_t>, Size> alike;
  for (Claim& claim : claims) {
    if (claim.cursor->is_live() || claim.unexpired.messages == 0 || claim.unexpired.bytes > small_bytes)
      continue;
    const uint64_t carried_bytes = claim.cursor->feed().carried_bytes();
    const std::pair<const void*, uint64_t> likeness(claim.postings.get(), carried_bytes);
    const bool owes_all = claim.cursor->backlog().frontier() <= claim.postings->front().offset;
    if (const auto known = owes_all ? alike.find(likeness) : alike.end(); known != alike.end()) {
      claim.size = known->second;
      continue;
    }
    Backlog& backlog = claim.cursor->backlog();
    const bool is_exact = backlog.measure(budget, small_bytes);
    const uint64_t at_least =
        std::max(backlog.measured().bytes, is_exact ? 0 : claim.unexpired.bytes + carried_bytes);
    claim.size = at_least > small_bytes ? Size::large : is_exact ? Size::small : Size::unknown;
    if (owes_all) alike.emplace(likeness, claim.size);
  }
}

// The smallest go first, so that the room serves the most cursors. Backlogs of unknown size get the benefit
// of the doubt, but only half of the room, since they may turn out to be large.
void Retention::choose_carried(std::vector<Claim>& claims) {
  std::sort(claims.begin(), claims.end(), [](const Claim& a, const Claim& b) {
    return std::pair(a.unexpired.bytes, a.cursor->id()) > std::pair(b.unexpired.bytes, b.cursor->id());
  });
  judge_backlogs(claims);
  std::reverse(claims.begin(), claims.end());
  const uint64_t carried_before = exchange_.cursors().carried_bytes();
  uint64_t added = 0;
  for (const Size size : {Size::small, Size::unknown}) {
    const uint64_t room = settings().max_bytes / (size == Size::small ? 10 : 20);
    for (Claim& claim : claims) {
      if (claim.size != size) continue;
      const uint64_t bytes =
          claim.unexpired.bytes + claim.unexpired.messages * store::CarriedMessages::kOverheadBytes;
      claim.is_carried =
          carried_before + added + bytes <= room && store_.database.make_room(2 * (added + bytes));
      if (claim.is_carried) added += bytes;
    }
  }
}

void Retention::write_carried(store::Transaction& transaction, const Claim& claim, Now now) {
  Cursor& cursor = *claim.cursor;
  store::SavedCursor saved = cursor.snapshot();
  store::Gap damage;
  std::vector<Posting> left_behind;
  for (const Posting& posting : *claim.postings) {
    if (!cursor.backlog().owes(posting)) continue;
    const bool has_expired = posting.has_expired(now.unix_ms());
    if (const store::RowPtr row = has_expired ? nullptr : store_.log.row_of(posting.offset)) {
      saved.progress.carried_bytes += store_.carried.add(cursor.id(), row->record(posting.offset));
      continue;
    }
    left_behind.push_back(posting);
    if (!has_expired) damage.add({1, posting.offset, true});
  }
  std::erase_if(saved.progress.unsettled, [&](const store::Progress::Unsettled& entry) {
    return std::binary_search(left_behind.begin(), left_behind.end(), entry.posting,
                              [](const Posting& a, const Posting& b) { return a.offset < b.offset; });
  });
  saved.progress.gap.add(damage);
  exchange_.cursors().write(transaction, cursor, std::move(saved));
  if (left_behind.empty()) return;
  transaction.after_commit([this, &cursor, damage, left_behind = std::move(left_behind)] {
    for (const Posting& posting : left_behind) {
      cursor.backlog().forget(posting.offset, posting.offset + 1, {1, posting.bytes});
    }
    stats_.lost_to_damage += damage.messages;
    cursor.report_loss(damage);
    exchange_.wake(cursor);
  });
}

void Retention::write_loss(store::Transaction& transaction, const Claim& claim, Offset first, Offset end) {
  Cursor& cursor = *claim.cursor;
  if (!cursor.is_live()) {
    store::SavedCursor saved = cursor.snapshot();
    std::erase_if(saved.progress.unsettled, [=](const store::Progress::Unsettled& entry) {
      return entry.posting.offset >= first && entry.posting.offset < end;
    });
    saved.progress.gap.add(claim.gap());
    // From the very start means that carried copies are going, and not a segment.
    if (first == 0) saved.progress.carried_bytes -= store_.carried.erase_before(cursor.id(), end);
    exchange_.cursors().write(transaction, cursor, std::move(saved));
  }
  transaction.after_commit([this, &cursor, first, end, owed = claim.owed, gap = claim.gap()] {
    cursor.backlog().forget(first, end, owed);
    cursor.report_loss(gap);
    stats_.lost_to_retention += gap.messages;
    exchange_.wake(cursor);
  });
}

bool Retention::remove_old_carried(uint64_t before_unix_us, Now now) {
  if (store_.carried.stored_before(before_unix_us, 1).empty()) return false;
  exchange_.cursors().save();  // That takes the copies of forgotten cursors with it.
  const auto entries = store_.carried.stored_before(before_unix_us, kMaxCarriedPerCall);
  absl::btree_map<store::CursorId, std::pair<Claim, Offset>> claims;
  for (const auto& [id, posting] : entries) {
    auto& [claim, end] = claims[id];
    claim.cursor = exchange_.cursors().find(id);
    if (claim.cursor == nullptr) throw store::Damage("a carried message has no cursor");
    if (claim.cursor->backlog().owes(posting)) claim.count(posting, now.unix_ms());
    end = posting.offset + 1;
  }
  store::Transaction transaction(store_.database);
  for (const auto& [id, entry] : claims) write_loss(transaction, entry.first, 0, entry.second);
  transaction.commit();
  return true;
}

bool Retention::remove_idle_cursors(Now now) {
  const uint64_t group_limit_ms = microseconds_before(now, settings().max_age) / 1000;
  const uint64_t broadcast_limit_ms = microseconds_before(now, settings().unused_cursor) / 1000;
  std::vector<Cursor*> idle;
  for (const auto& [id, cursor] : exchange_.cursors().by_id()) {
    const uint64_t since = cursor->idle_since_unix_ms;
    if (since != 0 && since < (cursor->is_group() ? group_limit_ms : broadcast_limit_ms))
      idle.push_back(cursor.get());
    if (idle.size() == kMaxCursorsPerCall) break;
  }
  if (idle.empty()) return false;
  store::Transaction transaction(store_.database);
  for (Cursor* cursor : idle) exchange_.erase(transaction, *cursor, now);
  transaction.commit();
  return idle.size() == kMaxCursorsPerCall;
}

}  // namespace pssp::delivery
