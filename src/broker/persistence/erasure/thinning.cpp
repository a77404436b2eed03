#include "broker/persistence/erasure/thinning.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace pssp::erasure {
namespace {

// A large segment is rewritten only to gain at least this part of it.
constexpr uint64_t kLeastGainShare = 16;
constexpr uint64_t kDueStepMs = 250;

}  // namespace

Thinning::Thinning(const Parts& parts, const store::Segment& segment)
    : parts_(parts), segment_(segment), rule_changes_(parts.store.lifetimes.rule_changes()) {
  const std::span<const Posting> postings = parts_.store.log.postings_of(segment);
  postings_.assign(postings.begin(), postings.end());
}

bool Thinning::is_waiting() const {
  const bool lacks_compactor = stage_ == Stage::awaiting_compactor && !parts_.store.compactor.is_idle();
  return !outcome_ && (is_reading_ || lacks_compactor || stage_ == Stage::copying);
}

void Thinning::step(Budget& budget) {
  is_reading_ = false;
  while (!outcome_ && !is_waiting()) {
    // With a longer age limit, what had lapsed may be owed again.
    if (parts_.store.lifetimes.rule_changes() != rule_changes_) return end(Outcome::failed);
    advance(budget);
    if (budget.is_spent()) return;
  }
}

void Thinning::advance(Budget& budget) {
  switch (stage_) {
    case Stage::examining:
      if (examine(budget)) decide(budget);
      break;
    case Stage::linking:
      if (find_links(budget)) stage_ = Stage::awaiting_compactor;
      break;
    case Stage::awaiting_compactor:
      return leaves_nothing() ? withdraw() : copy();
    case Stage::copying:
      break;
    case Stage::finding:
      if (claims_->find(budget)) stage_ = Stage::telling;
      break;
    case Stage::telling:
      if (!claims_->for_each_loser(budget,
                                   [this](delivery::Cursor& cursor, const delivery::Claims::Owed& owed) {
                                     cursor.lose(owed.gap);
                                     owed.add_to(parts_.stats);
                                     parts_.exchange.touch(cursor);
                                   })) {
        break;
      }
      // Also the cursors that have passed such a message by themselves, and noted the gap only in memory.
      unsaved_ = parts_.cursors.unsaved_ids();
      stage_ = Stage::saving;
      break;
    case Stage::saving:
      if (unsaved_.empty()) {
        budget.spend(store::cost::kTransaction + postings_.size());
        return end(switch_index() ? Outcome::thinned : Outcome::failed);
      }
      if (!parts_.cursors.save(unsaved_, delivery::CursorSet::Urgency::all, budget)) end(Outcome::failed);
  }
}

bool Thinning::examine(Budget& budget) {
  store::Lifetimes& lifetimes = parts_.store.lifetimes;
  for (; examined_ < postings_.size(); ++examined_) {
    const Posting& posting = postings_[examined_];
    if (budget.is_spent()) return false;
    is_reading_ = !examine_dead_letter(posting, budget);
    if (is_reading_) return false;
    if (examined_ % 2 == 0) budget.spend(1);
    const bool has_lapsed = lifetimes.lapse_of(posting).has_value();
    (has_lapsed ? lapsed_ : survivors_).push_back(posting);
    has_erased_ |= has_lapsed && lifetimes.is_erased(posting);
    note_due(posting);
  }
  return true;
}

// Only its own headers say which message a dead letter is a copy of.
bool Thinning::examine_dead_letter(const Posting& posting, Budget& budget) {
  store::Store& store = parts_.store;
  if (posting.offset >= store.erasures.reach() ||
      !store::holds_dead_letters(store.log.topics()[posting.topic].name))
    return true;
  const store::RowCache::Lookup found = store.rows.find(posting.offset);
  budget.spend(store::cost::kCursorVisit);
  if (found.row == nullptr) {
    // Nobody can tell what a damaged row holds, and a copy of the segment leaves it out.
    has_erased_ |= found.is_damaged;
    return found.is_damaged;
  }
  const store::Record record = (*found.row)->record(posting.offset);
  if (store.lifetimes.is_erased(record)) store.lifetimes.note_erased(record);
  return true;
}

// Waiting until the segment's last message of the same lifetime has lapsed rewrites it once for each
// lifetime.
void Thinning::note_due(const Posting& posting) {
  store::Lifetimes& lifetimes = parts_.store.lifetimes;
  const uint64_t last_ms = segment_.last_stored_unix_us / 1000;
  uint64_t due_ms = last_ms + lifetimes.max_age_ms(posting.topic);
  if (posting.expires_unix_ms != 0)
    due_ms = std::min(due_ms, posting.expires_unix_ms + last_ms - segment_.first_stored_unix_us / 1000);
  if (due_ms >= last_ms + lifetimes.longest_age_ms()) return;
  if (due_ms <= lifetimes.unix_ms()) {
    due_bytes_ += posting.bytes;
  } else {
    bytes_due_later_[(due_ms / kDueStepMs + 1) * kDueStepMs] += posting.bytes;
  }
}

void Thinning::decide(Budget& budget) {
  store::Store& store = parts_.store;
  const bool is_small = segment_.row_bytes <= store.options.min_file_bytes / 4;
  const uint64_t least_gain_bytes = is_small ? 1 : segment_.row_bytes / kLeastGainShare;
  const bool is_worth_it = has_erased_ || due_bytes_ >= least_gain_bytes;

  uint64_t bytes = is_worth_it ? 0 : due_bytes_;
  for (const auto& [due_ms, more_bytes] : bytes_due_later_) {
    bytes += more_bytes;
    if (bytes < least_gain_bytes) continue;
    next_due_unix_ms_ = due_ms;
    break;
  }
  if (!is_worth_it) return end(Outcome::left_as_it_is);

  stage_ = Stage::linking;
  if (segment_.is_carried) return;
  absl::flat_hash_set<store::TopicId> surviving;
  for (const Posting& posting : survivors_) surviving.insert(posting.topic);
  emptied_ = store.log.topics_of(segment_);
  std::erase_if(emptied_, [&](store::TopicId topic) { return surviving.contains(topic); });
  std::reverse(emptied_.begin(), emptied_.end());
  budget.spend(postings_.size() / store::cost::kPostingsPerOperation);
}

bool Thinning::find_links(Budget& budget) {
  for (; !emptied_.empty(); emptied_.pop_back()) {
    if (budget.is_spent()) return false;
    budget.spend(2 * store::cost::kSearch);
    if (parts_.store.log.is_link(segment_, emptied_.back())) links_.push_back(emptied_.back());
  }
  return true;
}

void Thinning::copy() {
  stage_ = Stage::copying;
  parts_.store.compactor.thin(segment_.id, survivors_, has_erased_, [this](bool has_room) {
    has_copy_ = has_room;
    has_room ? withdraw() : end(Outcome::failed);
  });
}

void Thinning::withdraw() {
  std::vector<Offset> offsets;
  offsets.reserve(lapsed_.size());
  for (const Posting& posting : lapsed_) offsets.push_back(posting.offset);
  parts_.store.lifetimes.begin_withdrawal(std::move(offsets));
  claims_.emplace(parts_.store, parts_.cursors, std::move(lapsed_));
  stage_ = Stage::finding;
}

bool Thinning::switch_index() {
  store::Store& store = parts_.store;
  if (has_copy_) {
    has_copy_ = false;
    return store.compactor.switch_to_thinned(links_);
  }
  return store.committer.commit([&](store::Transaction& transaction) {
    store.files.release(transaction, store.log.find_segment(segment_.id)->file);
    store.log.remove(transaction, segment_.id);
  });
}

void Thinning::end(Outcome outcome) {
  if (has_copy_) parts_.store.compactor.abandon_thinned();
  parts_.store.lifetimes.end_withdrawal();
  outcome_ = outcome;
}

}  // namespace pssp::erasure
