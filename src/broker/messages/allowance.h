#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "common/base/clock.h"

namespace pssp::messages {

// What one [[rate_limits]] entry allows each principal that it matches. Rates are above zero.
struct RateLimit {
  std::optional<double> messages_per_second;
  std::optional<double> bytes_per_second;  // Of whole PUBLISH frames, before sealing.
  // After a rest, the principal may publish this much time's worth at once.
  Duration burst = std::chrono::seconds(1);

  bool operator==(const RateLimit&) const = default;
};

// How fast one principal may publish, over all its connections and cores. The control thread makes one for
// each principal, limited or not, gives it to every session in Terms, and sets its limit. The cores spend it.
//
// It takes no lock. Cores that ask at the same moment may each let one publish through, and the principal
// then waits that much longer for the next.
class Allowance {
 public:
  // Control thread only, at any time. A limit that differs from the last one starts with its full burst.
  void set_limit(const RateLimit& limit) {
    if (limit.burst == burst_.load(std::memory_order_relaxed) &&
        messages_.has_rate(limit.messages_per_second) && bytes_.has_rate(limit.bytes_per_second)) {
      return;
    }
    burst_.store(limit.burst, std::memory_order_relaxed);
    messages_.set_rate(limit.messages_per_second);
    bytes_.set_rate(limit.bytes_per_second);
  }

  // Any thread. Whether a new Allowance would allow no more than this one. Until then it must outlive the
  // principal's last session, or reconnecting would earn a fresh burst.
  bool is_rested(Instant now) const { return paid_until() <= now; }

  bool is_limited() const { return messages_.has_rate() || bytes_.has_rate(); }

  // The next PUBLISH has to wait until after this, whatever its size.
  Instant blocked_until() const { return paid_until() - burst_.load(std::memory_order_relaxed); }

  // For one PUBLISH frame. One that is larger than the burst passes too, and is paid off afterwards.
  void spend(size_t frame_bytes, Instant now) {
    messages_.spend(1, now);
    bytes_.spend(frame_bytes, now);
  }

 private:
  // One rate, kept as the time at which all that was spent will have been earned.
  class Meter {
   public:
    void set_rate(std::optional<double> per_second) {
      seconds_each_.store(seconds_each(per_second), std::memory_order_relaxed);
      paid_until_.store({}, std::memory_order_relaxed);
    }
    bool has_rate() const { return seconds_each_.load(std::memory_order_relaxed) > 0; }
    bool has_rate(std::optional<double> per_second) const {
      return seconds_each_.load(std::memory_order_relaxed) == seconds_each(per_second);
    }
    Instant paid_until() const { return paid_until_.load(std::memory_order_relaxed); }

    void spend(size_t units, Instant now) {
      const std::chrono::duration<double> exact(static_cast<double>(units) *
                                                seconds_each_.load(std::memory_order_relaxed));
      const auto cost = std::chrono::round<Duration>(exact);
      if (cost == Duration::zero()) return;
      Instant paid = paid_until();
      while (
          !paid_until_.compare_exchange_weak(paid, std::max(paid, now) + cost, std::memory_order_relaxed)) {
      }
    }

   private:
    static double seconds_each(std::optional<double> per_second) { return per_second ? 1 / *per_second : 0; }

    std::atomic<double> seconds_each_ = 0;  // 0 without a rate.
    std::atomic<Instant> paid_until_ = Instant();
  };

  Instant paid_until() const { return std::max(messages_.paid_until(), bytes_.paid_until()); }

  std::atomic<Duration> burst_ = RateLimit().burst;
  Meter messages_;
  Meter bytes_;
};

}  // namespace pssp::messages
