#include "broker/network/memory_guard.h"

#include <algorithm>

namespace pssp::network {
namespace {

// Each look visits every connection of the core.
constexpr int kLooksPerGrace = 20;
constexpr size_t kEvictionsPerLook = 256;
// Changing how the sockets are read visits each of them, so it should not happen often.
constexpr std::chrono::seconds kScarceFor{10};
// A smaller burst is not worth the time that giving memory back takes.
constexpr size_t kLeastBurstBytes = 4 * kMiB;

}  // namespace

void MemoryGuard::watch(const Connections& connections, Instant now) {
  recent_peak_bytes_ = std::max(recent_peak_bytes_, memory_.used_bytes());
  if (memory_.spare_bytes() == 0 || uploads_.has_waiters()) scarce_until_ = now + kScarceFor;
  if (!is_needed() || now < next_look_) return;
  next_look_ = now + (stall_grace_ / kLooksPerGrace);
  evict_stalled(connections);
}

void MemoryGuard::evict_stalled(const Connections& connections) {
  std::vector<std::pair<size_t, Connection*>> stalled;
  size_t stalled_bytes = 0;
  for (const auto& [id, connection] : connections) {
    if (!connection->has_stalled(stall_grace_)) continue;
    stalled.emplace_back(connection->session().held_bytes(), connection.get());
    stalled_bytes += stalled.back().first;
  }
  std::ranges::sort(stalled, std::greater());

  const wire::Error error = wire::make_error(
      wire::code::kServerBusy,
      "limits.memory_budget_bytes is used up, and this connection held memory without reading or sending");
  size_t evicted = 0;
  for (const auto& [bytes, connection] : stalled) {
    // If this core's stalled clients hold little, they are not why memory is tight.
    const bool crowds_memory = memory_.is_tight() && stalled_bytes > memory_.core_share_bytes() / 8;
    const bool blocks_uploads = uploads_.has_waiters() && connection->session().holds_upload();
    if (!crowds_memory && !blocks_uploads) continue;
    connection->evict(error);
    stalled_bytes -= bytes;
    if (++evicted == kEvictionsPerLook) return;
  }
}

bool MemoryGuard::take_time_to_give_back(Instant now, size_t pooled_bytes) {
  const size_t recent = std::exchange(recent_peak_bytes_, 0);
  if (std::max(peak_bytes_, pooled_bytes) >= (4 * recent) + kLeastBurstBytes) {
    peak_bytes_ = recent;
    all_at_rest_ = now + Connection::kRestAfter + std::chrono::seconds(1);
    return true;
  }
  peak_bytes_ = std::max(peak_bytes_, recent);
  if (now < all_at_rest_) return false;
  all_at_rest_ = kNever;
  return true;
}

}  // namespace pssp::network
