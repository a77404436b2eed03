#pragma once

#include <absl/container/flat_hash_map.h>

#include "broker/network/connection.h"

namespace pssp::network {

using Connections = absl::flat_hash_map<messages::SessionId, std::unique_ptr<Connection>>;

// Gets one core's memory back: from clients that have stalled while others need it, and, after a burst, for
// the system. Whatever else is charged to the budget drains by itself.
class MemoryGuard {
 public:
  // `stall_grace` is how long a client may neither read nor get on with its frame before it counts as
  // stalled.
  MemoryGuard(const messages::MemoryAccount& memory, const Uploads& uploads, Duration stall_grace)
      : memory_(memory), uploads_(uploads), stall_grace_(stall_grace) {}

  // In each turn: notes how much memory is in use and, from time to time, evicts those that have stalled.
  void watch(const Connections& connections, Instant now);
  Instant next_deadline() const { return is_needed() ? next_look_ : kNever; }

  // Whether more than half of the budget has been in use lately.
  bool is_scarce(Instant now) const { return now < scarce_until_; }

  // True twice for each burst: when the budget's use has fallen far below its peak and stayed there since the
  // call before, and again when the burst's connections have come to rest and freed their own buffers.
  // `pooled_bytes` count as a peak too, since uploads that come a few at a time fill a pool without making
  // one.
  bool take_time_to_give_back(Instant now, size_t pooled_bytes);

 private:
  bool is_needed() const { return memory_.is_tight() || uploads_.has_waiters(); }
  void evict_stalled(const Connections& connections);

  const messages::MemoryAccount& memory_;
  const Uploads& uploads_;
  const Duration stall_grace_;
  Instant next_look_;
  Instant scarce_until_;
  Instant all_at_rest_ = kNever;
  size_t recent_peak_bytes_ = 0;  // Since the last call of take_time_to_give_back().
  size_t peak_bytes_ = 0;         // Since the last burst ended.
};

}  // namespace pssp::network
