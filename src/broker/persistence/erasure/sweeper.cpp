#include "broker/persistence/erasure/sweeper.h"

#include <algorithm>
#include <ranges>

namespace pssp::erasure {
namespace {

using Planner = store::Compactor::Planner;

constexpr auto kLookInterval = std::chrono::milliseconds(250);
constexpr auto kThinningRetry = std::chrono::milliseconds(250);
// For this long after a commit, thinning copies no faster than this, and rests after each segment.
constexpr auto kBusyAfterCommit = std::chrono::milliseconds(50);
constexpr uint64_t kBusyBytesPerSecond = 16 * kMiB;
constexpr auto kRestAfterSegment = std::chrono::milliseconds(10);
// The tail is closed for its lapsed messages once it is this old for each segment that there is. So a short
// age limit gives room back soon, and yet a month of it makes only a few thousand files.
constexpr uint64_t kTailAgeMsPerSegment = 1000;
// A segment that has been thinned waits until it has aged by this part again, which bounds the rewriting of
// one whose messages all expire at different times.
constexpr uint64_t kAgeShareBetweenThinnings = 4;

}  // namespace

void Sweeper::step(Now now, Budget& budget) {
  if (!purge_ && !store_.erasures.pending().empty()) purge_.emplace(store_, reaper_, now);
  if (now.steady >= next_look_) look_around(now, budget);
  pace(now);

  if (!thinning_ && !is_resting_ && now.steady >= next_attempt_) begin_thinning(budget);
  if (thinning_) thinning_->step(budget);
  if (thinning_ && thinning_->outcome()) end_thinning(now);

  Budget for_topics = budget.part(2);
  reaper_.step(now, for_topics);
  if (purge_) purge_->step(now, budget);
  if (purge_ && purge_->is_done()) purge_.reset();
}

Instant Sweeper::next_deadline() const {
  if (reaper_.is_running() || (!purge_ && !store_.erasures.pending().empty())) return {};
  const Instant for_purge = purge_ ? purge_->next_deadline() : kNever;
  const Instant rested = is_resting_ ? rest_until_ : Instant();
  if (thinning_)
    return thinning_->is_waiting() ? std::min(for_purge, is_resting_ ? rested : kNever) : Instant();
  const bool can_begin = next_segment() != nullptr && store_.compactor.is_open_to(Planner::thinning);
  return can_begin ? std::min(for_purge, std::max(rested, next_attempt_)) : for_purge;
}

void Sweeper::pace(Now now) {
  store::Compactor& compactor = store_.compactor;
  if (store_.log.end() != last_end_) busy_until_ = now.steady + kBusyAfterCommit;
  last_end_ = store_.log.end();
  const uint64_t copied_bytes = compactor.bytes_copied() - last_bytes_copied_;
  last_bytes_copied_ = compactor.bytes_copied();
  if (thinning_ && copied_bytes > 0)
    rest_until_ = now.steady + std::chrono::microseconds(copied_bytes * 1'000'000 / kBusyBytesPerSecond);
  // Publishers may be waiting for retention, which waits for the thinning under way.
  const bool is_in_the_way = compactor.is_waiting_to_plan(Planner::retention);
  is_resting_ = now.steady < std::min(rest_until_, busy_until_) && !is_in_the_way;
  compactor.set_paused(is_resting_);
}

void Sweeper::look_around(Now now, Budget& budget) {
  next_look_ = now.steady + kLookInterval;
  const bool has_many_stale = due_unix_ms_.size() > 2 * store_.log.segments().size();
  if (rule_changes_ != store_.lifetimes.rule_changes()) due_unix_ms_.clear();
  rule_changes_ = store_.lifetimes.rule_changes();
  if (has_many_stale) {
    absl::erase_if(due_unix_ms_, [this](const auto& entry) {
      const store::Segment* segment = store_.log.find_segment(entry.first.first);
      return segment == nullptr || key_of(*segment) != entry.first;
    });
  }
  // A tail that is closed now waits for the next look, so that its retained values can be saved first.
  find_due_segments(budget);
  close_tail_if_lapsed(budget);
}

// Otherwise its messages all go together, when retention removes it.
bool Sweeper::may_lapse_early(const store::Segment& segment) const {
  const store::Lifetimes& lifetimes = store_.lifetimes;
  const bool has_passed_an_age =
      segment.first_stored_unix_us / 1000 + lifetimes.shortest_age_ms() <= lifetimes.unix_ms();
  return segment.has_expiry ||
         (has_passed_an_age && lifetimes.shortest_age_ms() < lifetimes.longest_age_ms());
}

void Sweeper::close_tail_if_lapsed(Budget& budget) {
  const store::Log& log = store_.log;
  const uint64_t ripe_unix_ms =
      log.tail().first_stored_unix_us / 1000 + (log.segments().size() + 1) * kTailAgeMsPerSegment;
  if (log.tail_messages() == 0 || !may_lapse_early(log.tail()) || store_.lifetimes.unix_ms() < ripe_unix_ms)
    return;
  budget.spend(log.tail_messages() / store::cost::kPostingsPerOperation);
  if (std::any_of(log.tail_postings().begin(), log.tail_postings().end(), [this](const Posting& posting) {
        return store_.lifetimes.lapse_of(posting).has_value();
      })) {
    store_.writer.close_soon();
  }
}

void Sweeper::find_due_segments(Budget& budget) {
  const uint64_t unix_ms = store_.lifetimes.unix_ms();
  due_.clear();
  for (const store::Segment& segment : std::views::reverse(store_.log.segments())) {
    if (!may_lapse_early(segment)) continue;
    const auto known = due_unix_ms_.find(key_of(segment));
    if (known == due_unix_ms_.end() || known->second <= unix_ms) due_.push_back(segment.id);
  }
  budget.spend(store_.log.segments().size() / store::cost::kPostingsPerOperation);
}

const store::Segment* Sweeper::next_segment() const {
  if (const store::Segment* wanted = purge_ ? purge_->wanted_segment() : nullptr) return wanted;
  for (const store::SegmentId id : std::views::reverse(due_)) {
    if (const store::Segment* segment = store_.log.find_segment(id)) return segment;
  }
  return nullptr;
}

void Sweeper::begin_thinning(Budget& budget) {
  const store::Segment* segment = next_segment();
  if (segment == nullptr || !store_.compactor.try_to_plan(Planner::thinning)) return;
  // One that began before an erasure may have looked at its messages too early to count for it.
  is_for_purge_ = purge_ && purge_->wanted_segment() == segment;
  thinning_.emplace(parts_, *segment);
  budget.spend(store::cost::kSearch + segment->bytes / kKiB / store::cost::kPostingsPerOperation);
}

void Sweeper::end_thinning(Now now) {
  const store::Segment& segment = thinning_->segment();
  if (thinning_->outcome() == Thinning::Outcome::failed) {
    next_attempt_ = now.steady + kThinningRetry;
  } else {
    const uint64_t age_ms = now.unix_ms() - std::min(now.unix_ms(), segment.last_stored_unix_us / 1000);
    const bool has_rewritten = thinning_->outcome() == Thinning::Outcome::thinned;
    due_unix_ms_[key_of(segment)] =
        std::max(thinning_->next_due_unix_ms(),
                 now.unix_ms() + (has_rewritten ? age_ms / kAgeShareBetweenThinnings : 0));
    if (is_for_purge_) purge_->note_thinned(segment);
    // A purge gives up the reused files by itself.
    if (has_rewritten && !is_for_purge_) store_.files.note_thinned(segment, now);
  }
  std::erase(due_, segment.id);
  thinning_.reset();
  store_.compactor.end_planning();
  rest_until_ = now.steady + kRestAfterSegment;
}

}  // namespace pssp::erasure
