#include "broker/persistence/delivery/claims.h"

#include <algorithm>

#include "common/base/hashing.h"

namespace pssp::delivery {
namespace {

// Measuring a backlog reads the index. One removal may spend this many operations on that, over all its
// turns, so that thousands of offline cursors cannot make retention fall behind the publishers.
constexpr int64_t kMeasuringPerRemoval = 65'536;
// What a carried message may take beyond its content: a row's header, its record's, and its posting.
constexpr uint64_t kCarriedOverheadBytes = 64;

std::vector<Posting> claimable_postings(store::Log& log, CursorSet& cursors, const store::Segment& segment) {
  const auto is_behind = [&](const auto& entry) {
    return entry.second->backlog().floor() < segment.end_offset;
  };
  if (cursors.letters().first_kept() >= segment.end_offset &&
      std::none_of(cursors.by_id().begin(), cursors.by_id().end(), is_behind)) {
    return {};
  }
  const std::span<const Posting> postings = log.postings_of(segment);
  return {postings.begin(), postings.end()};
}

}  // namespace

void Claims::Owed::add_to(messages::StorageStats& stats) const {
  stats.expired += expired;
  stats.lost_to_retention += gap.messages;
  stats.lost_to_erasure += gap.erased;
}

Claims::Claims(store::Store& store, CursorSet& cursors, const store::Segment& segment)
    : Claims(store, cursors, claimable_postings(store.log, cursors, segment)) {}

Claims::Claims(store::Store& store, CursorSet& cursors, std::vector<Posting> postings)
    : store_(store),
      cursors_(cursors),
      postings_(std::move(postings)),
      survives_(postings_.size()),
      measuring_(kMeasuringPerRemoval) {
  lapses_.reserve(postings_.size());
  // Growing a table is one long step.
  const size_t most_topics = std::min(postings_.size(), store.log.topics().count());
  shares_by_topic_.reserve(most_topics);
  shares_by_filter_.reserve(std::min(most_topics, cursors.by_id().size()));
}

void Claims::count(Owed& owed, uint32_t place, const Feed* feed) const {
  const Offset offset = postings_[place].offset;
  const std::optional<Lapse>& lapse = lapses_[place];
  owed.all.add(postings_[place]);
  if (!lapse) {
    ++owed.alive;
    owed.gap.add({1, offset});
  } else if (lapse->reason == Lapse::Reason::expired) {
    ++owed.expired;
  } else if (feed == nullptr || feed->is_loss(*lapse)) {
    const bool is_erased = lapse->reason == Lapse::Reason::erased;
    owed.gap.add(is_erased ? store::Gap{.erased = 1, .erased_through = offset} : store::Gap{1, offset});
  }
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
    cursors_.match(store_.log.topics()[posting.topic].name,
                   [&](const CursorSet::Sharers& sharers) { shares.push_back(&share_of(sharers, budget)); });
  }
  const std::optional<Lapse>& lapse =
      lapses_.emplace_back(shares.empty() ? std::nullopt : store_.lifetimes.lapse_of(posting));
  if (lapse) budget.spend(1);
  for (Share* share : shares) {
    share->places.push_back(place);
    count(share->whole, place, nullptr);
    if (lapse) share->first_lapse_unix_ms = std::min(share->first_lapse_unix_ms, lapse->unix_ms);
  }
  if (place % store::cost::kPostingsPerOperation == 0) budget.spend(1 + shares.size());
}

Claims::Share& Claims::share_of(const CursorSet::Sharers& sharers, Budget& budget) {
  const std::string_view filter = sharers.begin()->second->key().filter;
  if (const auto found = shares_by_filter_.find(for_hashing(filter)); found != shares_by_filter_.end())
    return *found->second;
  Share& share = shares_.emplace_back(
      Share{std::pmr::string(filter, arena_.get()), std::pmr::vector<uint32_t>(arena_.get())});
  shares_by_filter_.emplace(for_hashing(share.filter), &share);
  budget.spend(store::cost::kCursorVisit + sharers.size() / store::cost::kPostingsPerOperation);
  for (const auto& [id, cursor] : sharers) unclaimed_.emplace_back(id, &share);
  return share;
}

Claims::Claim Claims::claim_of(Cursor& cursor, Share& share, Budget& budget) const {
  const Backlog& backlog = cursor.backlog();
  Claim claim{cursor.id(), &share, {}, false, cursor.is_group()};
  budget.spend(store::cost::kCursorVisit);
  const Offset first = postings_[share.places.front()].offset;
  const std::vector<OffsetRange>& forfeited = cursor.feed().forfeited();
  claim.is_whole = backlog.frontier() <= first && (forfeited.empty() || forfeited.back().end <= first) &&
                   !cursor.feed().has_withdrawn();
  if (claim.is_whole && cursor.placed_unix_ms() <= share.first_lapse_unix_ms) {
    claim.owed = share.whole;
    return claim;
  }
  if (backlog.floor() > postings_[share.places.back()].offset) return claim;

  budget.spend(share.places.size() / 2);
  for (const uint32_t place : share.places) {
    if (backlog.owes(postings_[place])) count(claim.owed, place, &cursor.feed());
  }
  return claim;
}

Claims::Size Claims::judge(const Claim& claim, uint64_t max_backlog_bytes, Budget& budget) {
  Cursor* cursor = cursors_.find(claim.cursor);
  if (cursor == nullptr || cursor->is_live() || claim.owed.alive == 0 ||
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

void Claims::carry_dead_letters() {
  if (postings_.empty()) return;
  for (const Offset kept :
       cursors_.letters().kept_in({postings_.front().offset, postings_.back().offset + 1})) {
    const auto found = std::partition_point(postings_.begin(), postings_.end(),
                                            [kept](const Posting& posting) { return posting.offset < kept; });
    if (found->offset == kept) survives_[found - postings_.begin()] = true;
  }
}

bool Claims::has_losing_group() const {
  return std::any_of(claims_.begin(), claims_.end(), [](const Claim& claim) {
    return claim.is_group && !claim.is_carried && claim.owed.alive > 0;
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
