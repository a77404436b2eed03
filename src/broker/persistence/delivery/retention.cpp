#include "broker/persistence/delivery/retention.h"

#include <algorithm>

namespace pssp::delivery {
namespace {

using Planner = store::Compactor::Planner;

// The log has at least this many segments, by size and by age, so that each removal is a small step.
constexpr int kMinSegments = 16;
// Each share is a part of max_bytes.
constexpr int kCarriedShare = 10;            // The most that carried messages take.
constexpr int kOvershootShare = 32;          // How far commits may run ahead of removals.
constexpr int kCarryingOvershootShare = 10;  // The same while carrying, which is slow and frees little.
constexpr auto kRemovalRetry = std::chrono::milliseconds(50);
constexpr auto kReviewInterval = std::chrono::seconds(5);

uint64_t microseconds_before(Now now, std::chrono::microseconds age) {
  return now.unix_us - std::min<uint64_t>(now.unix_us, age.count());
}

}  // namespace

bool Retention::is_over_size() const {
  const store::Log& log = store_.log;
  return log.bytes() + wanted_bytes_ > limits().max_bytes && log.bytes() > log.carried_bytes();
}

Retention::Room Retention::ask_for(uint64_t bytes) {
  const uint64_t log_bytes = store_.log.bytes();
  const uint64_t max_bytes = limits().max_bytes;
  wanted_bytes_ = bytes;
  ceiling_bytes_ = std::max(max_bytes, std::min(ceiling_bytes_, log_bytes));
  if (!is_over_size()) return Room::enough;
  if (is_blocked_) return Room::blocked;
  // Where a removal can be blocked, the larger overshoot would take the room that workers then need to drain.
  const bool evicts = limits().when_full == config::WhenFull::evict;
  const uint64_t overshoot_bytes =
      max_bytes / (has_carried_ && evicts ? kCarryingOvershootShare : kOvershootShare);
  // Where removing is stuck on a full disk, the commit finds out for itself whether it fits.
  if (is_disk_full_ || log_bytes + bytes <= ceiling_bytes_ + overshoot_bytes) return Room::enough;
  return evicts && log_bytes <= ceiling_bytes_ ? Room::enough : Room::soon;
}

void Retention::close_tail_if_ripe(Now now) {
  using std::chrono::seconds;
  const store::Log& log = store_.log;
  if (log.tail_messages() == 0) return;
  const seconds max_age = std::clamp<seconds>(
      std::chrono::duration_cast<seconds>(longest_age()) / kMinSegments, seconds(1), seconds(3600));
  const bool is_in_the_way = is_over_size() && log.oldest_whole_segment() == nullptr;
  if (is_in_the_way || log.tail().row_bytes >= limits().max_bytes / kMinSegments ||
      log.tail().first_stored_unix_us < microseconds_before(now, max_age)) {
    store_.writer.close_soon();
  }
}

std::optional<Retention::Target> Retention::next_target(Now now) const {
  const store::Log& log = store_.log;
  if (log.segments().empty()) return std::nullopt;
  if (log.segments().front().last_stored_unix_us < microseconds_before(now, longest_age()))
    return Target{log.segments().front(), Cause::age};
  if (log.segments().front().is_carried && now.steady >= next_review_) {
    const auto is_passed = [this](const store::Segment& segment) {
      return segment.is_carried && segment.id <= last_reviewed_;
    };
    const auto next = std::partition_point(log.segments().begin(), log.segments().end(), is_passed);
    return Target{next != log.segments().end() && next->is_carried ? *next : log.segments().front(),
                  Cause::review};
  }
  const store::Segment* oldest = log.oldest_whole_segment();
  if (oldest != nullptr && is_over_size()) return Target{*oldest, Cause::size};
  return std::nullopt;
}

void Retention::step(Now now, Budget& budget) {
  while (removal_ && !is_waiting()) {
    advance(now, budget);
    if (budget.is_spent()) break;
  }
  close_tail_if_ripe(now);
  if (!is_over_size()) is_blocked_ = is_disk_full_ = has_carried_ = false;
  if (removal_ || now.steady < next_attempt_) return;
  const std::optional<Target> target = next_target(now);
  if (target && store_.compactor.try_to_plan(Planner::retention)) removal_.emplace(Removal{*target});
}

Instant Retention::next_deadline(Now now) const {
  if (removal_) return is_waiting() ? kNever : Instant();
  return next_target(now) && store_.compactor.is_open_to(Planner::retention) ? next_attempt_ : kNever;
}

// A message whose dead letter is on its way to the disk must not be counted in a gap as well.
bool Retention::is_waiting() const {
  const Stage stage = removal_->stage;
  return stage == Stage::compacting || (stage == Stage::forfeiting && letters_.is_being_stored()) ||
         (stage == Stage::replacing && !store_.compactor.is_idle());
}

bool Retention::has_cursor_entered() {
  return cursors_.take_earliest_start() < removal_->target.segment.end_offset;
}

void Retention::start_again() {
  cursors_.refuses_rewinds = ++removal_->restarts > 1;
  removal_->claims.reset();
  removal_->stage = Stage::finding;
}

void Retention::advance(Now now, Budget& budget) {
  Removal& removal = *removal_;
  // Until the decision, a cursor that enters can wait. Starting again for each would let them hold retention
  // up.
  if (removal.stage >= Stage::forfeiting && has_cursor_entered()) start_again();
  if (!removal.claims) {
    cursors_.take_earliest_start();
    removal.claims.emplace(store_, cursors_, removal.target.segment);
    budget.spend(removal.claims->messages() / store::cost::kPostingsPerOperation);
    return;
  }
  switch (removal.stage) {
    case Stage::finding:
      if (removal.claims->find(budget)) removal.stage = Stage::choosing;
      break;
    case Stage::choosing:
      if (choose(budget)) decide(now);
      break;
    case Stage::forfeiting:
      if (!removal.claims->for_each_loser(
              budget, [&](Cursor& cursor, const Claims::Owed& owed) { forfeit(cursor, owed, budget); }))
        break;
      // Not only the losers: a crash must not bring back a cursor that waits for a message which it had
      // settled, and which is gone.
      removal.unsaved = cursors_.unsaved_ids();
      removal.stage = Stage::saving;
      break;
    case Stage::saving:
      is_disk_full_ = !cursors_.save(removal.unsaved, CursorSet::Urgency::all, budget);
      if (is_disk_full_) return end(now.steady + kRemovalRetry);
      if (removal.unsaved.empty()) removal.stage = Stage::replacing;
      break;
    case Stage::replacing:
      budget.spend(2 * store::cost::kTransaction);
      if (!removal.may_carry)
        cursors_.letters().give_up_in(removal.target.segment.offsets(), now, budget, stats_);
      return replace(now);
    case Stage::compacting:
      break;
  }
}

bool Retention::choose(Budget& budget) {
  Claims& claims = *removal_->claims;
  const Cause cause = removal_->target.cause;
  if (cause == Cause::review) return claims.carry_all(budget);
  if (cause == Cause::age || !removal_->may_carry) return true;
  const uint64_t carried_bytes = store_.log.carried_bytes();
  const uint64_t for_backlogs = carried_bytes - std::min(carried_bytes, cursors_.letters().kept_bytes());
  return claims.carry_small_backlogs(
      {for_backlogs, limits().max_bytes / kCarriedShare, limits().carry_over_bytes}, budget);
}

void Retention::decide(Now now) {
  const auto& [segment, cause] = removal_->target;
  Claims& claims = *removal_->claims;
  if (cause == Cause::size) {
    is_short_of_room_ = claims.is_short_of_room();
    is_blocked_ = limits().when_full == config::WhenFull::refuse && claims.has_losing_group();
    if (is_blocked_) return end(now.steady + kRemovalRetry);
  }
  if (cause == Cause::review) {
    last_reviewed_ = segment.id;
    next_review_ = now.steady + (is_short_of_room_ ? kRemovalRetry : kReviewInterval);
    // Copying is worth it once half is no longer owed, or sooner if the room is needed.
    claims.carry_dead_letters();
    const size_t owed = claims.survivors().size();
    const size_t worth_copying = is_short_of_room_ ? claims.messages() * 9 / 10 : claims.messages() / 2;
    if (owed > worth_copying) {
      next_review_ = now.steady + kReviewInterval;
      return end();
    }
  }
  if (!segment.is_carried) store_.log.set_oldest_condemned(true);
  removal_->stage = Stage::forfeiting;
}

void Retention::forfeit(Cursor& cursor, const Claims::Owed& owed, Budget& budget) {
  cursor.forfeit(removal_->target.segment.offsets(), owed.all, owed.gap, budget);
  owed.add_to(stats_);
  exchange_.touch(cursor);
}

void Retention::replace(Now now) {
  store::Log& log = store_.log;
  // Packing may have given it another file meanwhile.
  const store::Segment segment = *log.find_segment(removal_->target.segment.id);
  if (removal_->target.cause != Cause::age && removal_->may_carry) removal_->claims->carry_dead_letters();
  std::vector<Posting> survivors = removal_->claims->survivors();
  if (survivors.empty()) {
    is_disk_full_ = !store_.committer.commit([&](store::Transaction& transaction) {
      // Only a full log is sure to write over the file soon.
      if (removal_->target.cause == Cause::size && !is_disk_full_) {
        store_.files.recycle(transaction, segment);
      } else {
        store_.files.release(transaction, segment.file);
      }
      log.remove(transaction, segment.id);
    });
    return end(is_disk_full_ ? now.steady + kRemovalRetry : Instant());
  }

  // A small carried segment before it is taken along, so that there are few of them. The two then age as one.
  std::vector<store::SegmentId> sources{segment.id};
  const store::Segment* before = log.segment_before(segment.id);
  const uint64_t max_span_us = std::chrono::microseconds(longest_age()).count() / kMinSegments;
  if (before != nullptr && before->row_bytes < store_.options.min_file_bytes / 4 &&
      segment.last_stored_unix_us - before->first_stored_unix_us <= max_span_us) {
    const std::span<const Posting> earlier = log.postings_of(*before);
    survivors.insert(survivors.begin(), earlier.begin(), earlier.end());
    sources.insert(sources.begin(), before->id);
  }
  has_carried_ = true;
  removal_->claims.reset();  // Now, since the turn of the switch is long enough.
  removal_->stage = Stage::compacting;
  const auto may_switch = [this] {
    if (has_cursor_entered()) start_again();
    return removal_->stage == Stage::compacting;
  };
  store_.compactor.carry(std::move(sources), std::move(survivors), may_switch, [this](bool has_switched) {
    if (removal_->stage != Stage::compacting) return;
    if (has_switched || removal_->target.cause == Cause::review) return end();
    // The disk has no room for the copy, and removing the segment is what makes room.
    removal_->may_carry = false;
    start_again();
  });
}

void Retention::end(Instant next_attempt) {
  removal_.reset();
  store_.compactor.end_planning();
  cursors_.refuses_rewinds = false;
  store_.log.set_oldest_condemned(false);
  next_attempt_ = next_attempt;
}

}  // namespace pssp::delivery
