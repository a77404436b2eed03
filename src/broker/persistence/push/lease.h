#pragma once

#include <string>
#include <vector>

#include "broker/persistence/store/types.h"
#include "common/base/clock.h"

// Push on the broker's side (docs/push.md). All of it belongs to the persistence thread.
namespace pssp::push {

inline constexpr uint64_t kMaxLeaseSeconds = 30 * 86400;
inline constexpr uint64_t kClockSkewMs = 900'000;  // How far ahead a device's clock may be.
inline constexpr size_t kMaxActiveLeases = 16;     // Of one principal.
inline constexpr size_t kMaxInstallations = 256;   // Of one principal, with those that only keep a watermark.
inline constexpr size_t kMaxFilters = 16;
inline constexpr size_t kMaxCapabilityBytes = 4096;

// What the owner chooses. A tombstone has only the first two.
struct Terms {
  std::string installation_id;
  uint64_t generation = 0;
  uint64_t expires_unix_ms = 0;
  std::string capability;
  std::string worker_id;
  std::vector<std::string> filters;

  bool is_tombstone() const { return filters.empty(); }
  bool operator==(const Terms&) const = default;
};

// A lease's row of the schedule. The log is the queue of what remains to be matched, so a row that is saved
// late can repeat a wake after a crash, but cannot lose one.
struct Wake {
  store::Offset from = 1;  // No message before this needs a wake.
  // Set at the first claim, and fixed from then on: the gateway sends an ID only once, so it must not come to
  // stand for later messages.
  std::string id;
  store::Offset until = 0;
  uint64_t attempts = 0;
  uint64_t failures = 0;
  uint64_t retry_unix_ms = 0;
  bool is_token_dead = false;
};

struct Lease {
  enum class Phase { idle, waiting, pending, claimed };

  int64_t id = 0;
  int64_t principal = 0;
  Terms terms;
  uint64_t keep_until_unix_ms = 0;  // Until then, its generation is the watermark.
  Wake wake;

  // The schedule's, and not saved.
  Phase phase = Phase::idle;
  Instant due;
  std::string claim_id;

  bool is_active(uint64_t unix_ms) const { return unix_ms < terms.expires_unix_ms; }
  bool may_wake(uint64_t unix_ms) const { return is_active(unix_ms) && !wake.is_token_dead; }
};

}  // namespace pssp::push
