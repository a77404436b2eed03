#include "broker/network/throttle.h"

namespace pssp::network {
namespace {

// Under a high limit, waking a little late lets many publishes through at once. The burst makes up for it.
constexpr std::chrono::milliseconds kWakeLateBy{2};
// How soon a reload that raises the limit is noticed.
constexpr std::chrono::seconds kLookAgainAfter{1};

}  // namespace

bool Throttle::admit(const Waiter& session, size_t frame_bytes, Instant now) {
  const Instant blocked_until = allowance_->blocked_until();
  if (line_.has_nobody_ahead_of(session) && now > std::min(blocked_until, promised_for_)) {
    promised_for_ = kNever;
    allowance_->spend(frame_bytes, now);
    return true;
  }
  has_held_back_ = true;
  if (promised_for_ == kNever) promised_for_ = std::max(blocked_until, now);
  set_timer(now);
  return false;
}

void Throttle::wake(Instant now) {
  while (!line_.empty() && line_.front().resume(now)) {
  }
  if (line_.empty()) promised_for_ = kNever;
}

void Throttle::set_timer(Instant now) {
  timer_.set_no_later_than(std::min(std::max(promised_for_, now) + kWakeLateBy, now + kLookAgainAfter));
}

}  // namespace pssp::network
