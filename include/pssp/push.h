#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Push leases ask for a phone to be woken when a message waits for it (docs/push.md).
namespace pssp {

struct PushInfo {
  std::string broker_id;
  std::string subject;
  uint64_t max_lease_seconds = 0;
  uint64_t max_leases = 0;
  uint64_t max_filters = 0;
};

struct PushLease {
  std::string installation_id;
  uint64_t generation = 0;
  uint64_t expires_unix_ms = 0;
  std::string capability;
  std::string worker_id;
  std::vector<std::string> filters;
};

struct PushLeaseStatus {
  std::string installation_id;
  uint64_t generation = 0;
  std::string state;  // "active", "disabled", "expired" or "revoked"
  uint64_t expires_unix_ms = 0;
  std::string worker_id;
  std::vector<std::string> filters;
};

}  // namespace pssp
