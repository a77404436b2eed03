#include "broker/persistence/push/wake_schedule.h"

#include <algorithm>

#include "common/crypto/identifiers.h"

namespace pssp::push {
namespace {

using Phase = Lease::Phase;
using std::chrono::milliseconds;

// A review searches the index for each of the lease's filters, and looks its principal up.
constexpr int64_t kReviewCost = 4 * store::cost::kSearch;
constexpr size_t kReviewsPerClaim = 256;
constexpr uint64_t kMaxDoublings = 6;
constexpr milliseconds kMaxRetryDelay = std::chrono::hours(1);

// What is left of a wait that ends at `unix_ms`. More than `longest` means that the clock was set back.
milliseconds remaining(uint64_t unix_ms, milliseconds longest, const Now& now) {
  const milliseconds left(unix_ms > now.unix_ms() ? unix_ms - now.unix_ms() : 0);
  return left > longest ? milliseconds(0) : left;
}

}  // namespace

void WakeSchedule::add(Lease& lease, const Now& now) {
  matcher_.add(lease);
  if (!lease.wake.id.empty()) by_wake_id_[lease.wake.id] = &lease;
  enter(lease, Phase::waiting, now.steady);
}

void WakeSchedule::remove(Lease& lease) {
  enter(lease, Phase::idle);
  matcher_.remove(lease);
  by_wake_id_.erase(lease.wake.id);
  unsaved_.erase(&lease);
}

void WakeSchedule::on_stored(store::TopicId topic, std::string_view name, const Now& now) {
  matcher_.match(topic, name, now.steady + settings_.grace);
}

void WakeSchedule::advance(const Now& now, store::Budget& budget) {
  while (!budget.is_spent() && next_due() <= now.steady) {
    budget.spend(kReviewCost);
    if (matcher_.next_due() < timers_.next_deadline()) {
      // A lease that is not idle is reviewed anyway, and then sees the message.
      Lease& lease = *matcher_.take_due(now.steady);
      if (lease.phase == Phase::idle) review(lease, now);
    } else {
      Lease& lease = *timers_.take_due(now.steady).value();
      // A lapse counts, or a wake that kills its gateway would go round for ever.
      if (lease.phase == Phase::claimed) count_failure(lease);
      review(lease, now);
    }
  }
}

std::vector<const Lease*> WakeSchedule::claim(const std::string& claim_id, size_t limit, const Now& now) {
  std::vector<const Lease*> claimed;
  for (size_t count = 0; count < kReviewsPerClaim && claimed.size() < limit && has_pending(); ++count) {
    Lease& lease = pending_.front();
    review(lease, now);
    if (lease.phase != Phase::pending) continue;
    if (lease.wake.id.empty()) {
      lease.wake.id = crypto::random_uuid();
      lease.wake.until = inboxes_.end();
      by_wake_id_[lease.wake.id] = &lease;
    }
    ++lease.wake.attempts;
    unsaved_.insert(&lease);
    lease.claim_id = claim_id;
    enter(lease, Phase::claimed, now.steady + settings_.claim);
    claimed.push_back(&lease);
  }
  return claimed;
}

bool WakeSchedule::revalidate(const std::string& claim_id, const std::string& wake_id, const Now& now) {
  Lease* lease = find_claimed(claim_id, wake_id, now);
  if (lease == nullptr) return false;
  if (lease->may_wake(now.unix_ms())) {
    const Inboxes::Position owed = inboxes_.seek(*lease, lease->wake.from, now);
    if (owed.stored_unix_ms && owed.offset < lease->wake.until) return true;
  }
  review(*lease, now);
  return false;
}

bool WakeSchedule::finish(const std::string& claim_id, const std::string& wake_id, Outcome outcome,
                          milliseconds retry_after, const Now& now) {
  Lease* lease = find_claimed(claim_id, wake_id, now);
  if (lease == nullptr) return false;
  Wake& wake = lease->wake;
  if (outcome == Outcome::sent || outcome == Outcome::dead) {
    wake.from = std::max(wake.from, wake.until);
  } else if (outcome == Outcome::disabled) {
    // `from` stays, so that the next generation is woken for what this one missed.
    wake.is_token_dead = true;
  } else {
    const milliseconds backoff = settings_.retry * (1 << std::min(wake.failures, kMaxDoublings));
    wake.retry_unix_ms = now.unix_ms() + std::min(std::max(backoff, retry_after), kMaxRetryDelay).count();
    if (outcome == Outcome::retry) count_failure(*lease);
  }
  unsaved_.insert(lease);
  review(*lease, now);
  return true;
}

// Puts the lease into the phase that the facts call for.
void WakeSchedule::review(Lease& lease, const Now& now) {
  Wake& wake = lease.wake;
  if (!lease.may_wake(now.unix_ms())) {
    close_wake(lease);
    return enter(lease, Phase::idle);
  }
  const Inboxes::Position owed = inboxes_.seek(lease, wake.from, now);
  wake.from = owed.offset;
  if (wake.from >= wake.until) close_wake(lease);
  if (owed.stored_unix_ms) {
    const milliseconds wait =
        wake.id.empty() ? remaining(*owed.stored_unix_ms + settings_.grace.count(), settings_.grace, now)
                        : remaining(wake.retry_unix_ms, kMaxRetryDelay, now);
    enter(lease, wait.count() > 0 ? Phase::waiting : Phase::pending, now.steady + wait);
  } else if (owed.offset < inboxes_.end()) {
    // Goes on in a later turn, behind the others.
    enter(lease, Phase::waiting, now.steady + Duration(1));
  } else {
    enter(lease, Phase::idle);
    matcher_.arm(lease);
  }
}

void WakeSchedule::enter(Lease& lease, Phase phase, Instant due) {
  lease.phase = phase;
  lease.due = due;
  slots_.erase(&lease);
  if (phase == Phase::idle) return;
  Slot& slot = slots_.try_emplace(&lease, timers_, lease).first->second;
  if (phase == Phase::pending) {
    pending_.push_back(slot.pending_place);
  } else {
    slot.timer.set(due);
  }
}

Lease* WakeSchedule::find_claimed(const std::string& claim_id, const std::string& wake_id, const Now& now) {
  const auto found = by_wake_id_.find(wake_id);
  if (found == by_wake_id_.end()) return nullptr;
  Lease* lease = found->second;
  return lease->phase == Phase::claimed && lease->claim_id == claim_id && now.steady < lease->due ? lease
                                                                                                  : nullptr;
}

void WakeSchedule::count_failure(Lease& lease) {
  if (++lease.wake.failures >= settings_.max_attempts)
    lease.wake.from = std::max(lease.wake.from, lease.wake.until);
  unsaved_.insert(&lease);
}

void WakeSchedule::close_wake(Lease& lease) {
  if (lease.wake.id.empty()) return;
  by_wake_id_.erase(lease.wake.id);
  lease.wake = {.from = lease.wake.from, .is_token_dead = lease.wake.is_token_dead};
  unsaved_.insert(&lease);
}

}  // namespace pssp::push
