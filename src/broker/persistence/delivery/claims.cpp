#include "broker/persistence/delivery/claims.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

// Measuring a backlog reads the index. One removal may spend this many operations on that, over all its
// turns, so that thousands of offline cursors cannot make retention fall behind the publishers.
constexpr int64_t kMeasuringPerRemoval = 65'536;
// What a carried message may take beyond its content: a row's header, its record's, and its posting.
constexpr uint64_t kCarriedOverheadBytes = 64;

}  // namespace

Claims::Claims(store::Log& log, CursorSet& cursors, const store::Segment& segment, uint64_t unix_ms)
    : log_(log), cursors_(cursors), unix_ms_(unix_ms), measuring_(kMeasuringPerRemoval) {
  const auto is_behind = [&](const auto& entry) {
    return entry.second->backlog().floor() < segment.end_offset;
  };
  if (std::none_of(cursors.by_id().begin(), cursors.by_id().end(), is_behind)) return;
  const std::span<const Posting> postings = log.postings_of(segment);
  postings_.assign(postings.begin(), postings.end());
  survives_.resize(postings_.size());
}

void Claims::count(Owed& owed, const Posting& posting) const {
  owed.all.add(posting);
  if (!posting.has_expired(unix_ms_)) owed.unexpired.add({1, posting.offset});
}

// Each topic is matched once, and each filter counted once for all the cursors that are owed the whole of it.
bool Claims::find(Budget& budget) {
  for (; matched_ < postings_.size(); ++matched_) {
    if (budget.is_spent()) return false;
    match(matched_, budget);
  }
  for (; !unclaimed_.empty(); unclaimed_.pop_back()) {
    if (budget.is_spent()) return false;
    Cursor* cursor = cursors_.find(unclaimed_.back().first);
    if (cursor == nullptr) continue;
    const Claim claim = claim_of(*cursor, *unclaimed_.back().second, budget);
    if (claim.owed.all.messages > 0) claims_.push_back(claim);
  }
  // The largest claims are the likeliest to have a large backlog, so they are measured first.
  std::sort(claims_.begin(), claims_.end(), [](const Claim& a, const Claim& b) {
    return std::pair(a.owed.all.bytes, a.cursor) > std::pair(b.owed.all.bytes, b.cursor);
  });
  budget.spend(claims_.size());
  return true;
}

void Claims::match(uint32_t place, Budget& budget) {
  const Posting& posting = postings_[place];
  const auto found = shares_by_topic_.try_emplace(posting.topic);
  auto& shares = found.first->second;
  if (found.second) {
    budget.spend(store::cost::kCursorVisit);
    cursors_.match(log_.topics()[posting.topic].name, [&](const CursorSet::Sharers& sharers) {
      const auto [share, is_new] = shares_.try_emplace(sharers.begin()->second->key().filter);
      shares.push_back(&share->second);
      if (!is_new) return;
      budget.spend(store::cost::kCursorVisit + sharers.size() / store::cost::kPostingsPerOperation);
      for (const auto& [id, cursor] : sharers) unclaimed_.emplace_back(id, shares.back());
    });
  }
  for (Share* share : shares) {
    share->places.push_back(place);
    count(share->whole, posting);
  }
  if (place % store::cost::kPostingsPerOperation == 0) budget.spend(1 + shares.size());
}

Claims::Claim Claims::claim_of(Cursor& cursor, Share& share, Budget& budget) const {
  const Backlog& backlog = cursor.backlog();
  Claim claim{cursor.id(), &share, {}, false, cursor.is_group()};
  budget.spend(store::cost::kCursorVisit);
  const Offset first = postings_[share.places.front()].offset;
  const std::vector<OffsetRange>& forfeited = cursor.feed().forfeited();
  claim.is_whole = backlog.frontier() <= first && (forfeited.empty() || forfeited.back().end <= first);
  if (claim.is_whole) claim.owed = share.whole;
  if (claim.is_whole || backlog.floor() > postings_[share.places.back()].offset) return claim;

  budget.spend(share.places.size() / 2);
  for (const uint32_t place : share.places) {
    if (backlog.owes(postings_[place])) count(claim.owed, postings_[place]);
  }
  return claim;
}

Claims::Size Claims::judge(const Claim& claim, uint64_t max_backlog_bytes, Budget& budget) {
  Cursor* cursor = cursors_.find(claim.cursor);
  if (cursor == nullptr || cursor->is_live() || claim.owed.unexpired.messages == 0 ||
      claim.owed.all.bytes > max_backlog_bytes)
    return Size::large;
  Backlog& backlog = cursor->backlog();
  // One that has carried messages already is owed more than its twins.
  const bool is_like_others = claim.is_whole && backlog.floor() >= postings_.front().offset;
  if (is_like_others && claim.share->size_of_whole) return *claim.share->size_of_whole;

  const int64_t left_before = measuring_.operations_left();
  const bool is_exact = backlog.measure(measuring_, max_backlog_bytes);
  budget.spend(store::cost::kCursorVisit + left_before - measuring_.operations_left());
  const Size size = backlog.measured().bytes > max_backlog_bytes ? Size::large
                    : is_exact                                   ? Size::small
                                                                 : Size::unknown;
  if (is_like_others) claim.share->size_of_whole = size;
  return size;
}

// Up to a tenth of the log is set aside for small backlogs, and the smallest claims get it first, so that it
// serves the most cursors. A backlog that there was no time to measure is assumed to be small, but such
// guesses may fill only half of that space.
bool Claims::carry_small_backlogs(const Allowance& allowance, Budget& budget) {
  for (; judged_ < claims_.size(); ++judged_) {
    if (budget.is_spent()) return false;
    claims_[judged_].size = judge(claims_[judged_], allowance.max_backlog_bytes, budget);
  }
  // The claims are gone through twice from their small end: for the small backlogs, and then for the guesses.
  for (; chosen_ < 2 * claims_.size(); ++chosen_) {
    if (budget.is_spent()) return false;
    const Size size = chosen_ < claims_.size() ? Size::small : Size::unknown;
    Claim& claim = claims_[claims_.size() - 1 - (chosen_ % claims_.size())];
    if (claim.size != size) continue;
    const uint64_t limit =
        size == Size::small ? allowance.max_carried_bytes : allowance.max_carried_bytes / 2;
    carry(claim, limit - std::min(limit, allowance.carried_bytes_now + surviving_bytes_), budget);
    is_short_of_room_ = is_short_of_room_ || !claim.is_carried;
  }
  return true;
}

bool Claims::carry_all(Budget& budget) {
  for (; chosen_ < claims_.size(); ++chosen_) {
    if (budget.is_spent()) return false;
    carry(claims_[chosen_], UINT64_MAX, budget);
  }
  return true;
}

// A message that another claim has saved already costs this one nothing.
void Claims::carry(Claim& claim, uint64_t room_bytes, Budget& budget) {
  Share& share = *claim.share;
  Cursor* cursor = cursors_.find(claim.cursor);
  budget.spend(store::cost::kCursorVisit);
  if (cursor == nullptr || (claim.is_whole && share.is_whole_carried)) {
    claim.is_carried = cursor == nullptr || *share.is_whole_carried;
    return;
  }
  budget.spend(share.places.size() / 2);
  std::vector<uint32_t> added;
  uint64_t bytes = 0;
  for (const uint32_t place : share.places) {
    if (survives_[place] || !(claim.is_whole || cursor->backlog().owes(postings_[place]))) continue;
    added.push_back(place);
    bytes += postings_[place].bytes + kCarriedOverheadBytes;
  }
  claim.is_carried = bytes <= room_bytes;
  if (claim.is_whole) share.is_whole_carried = claim.is_carried;
  if (!claim.is_carried) return;
  for (const uint32_t place : added) survives_[place] = true;
  surviving_bytes_ += bytes;
}

bool Claims::has_losing_group() const {
  return std::any_of(claims_.begin(), claims_.end(), [](const Claim& claim) {
    return claim.is_group && !claim.is_carried && claim.owed.unexpired.messages > 0;
  });
}

bool Claims::for_each_loser(Budget& budget, const std::function<void(Cursor&, const Owed&)>& lose) {
  for (; told_ < claims_.size(); ++told_) {
    const Claim& claim = claims_[told_];
    Cursor* cursor = claim.is_carried ? nullptr : cursors_.find(claim.cursor);
    if (cursor == nullptr) continue;
    if (budget.is_spent()) return false;
    // It is counted again, since the cursor may have acknowledged some since.
    const Owed owed = claim_of(*cursor, *claim.share, budget).owed;
    if (owed.all.messages > 0) lose(*cursor, owed);
  }
  return true;
}

std::vector<Posting> Claims::survivors() const {
  std::vector<Posting> survivors;
  for (size_t place = 0; place < postings_.size(); ++place) {
    if (survives_[place]) survivors.push_back(postings_[place]);
  }
  return survivors;
}

}  // namespace pssp::delivery
