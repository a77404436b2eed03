#pragma once

#include <optional>
#include <vector>

#include "broker/auth/principal.h"
#include "broker/persistence/store/database.h"

namespace pssp::store {

// Principals with their filters and grants, which come back sorted and without repeats.
class PrincipalTable {
 public:
  explicit PrincipalTable(Database& database) : database_(database) {}

  std::optional<auth::Principal> find(std::string_view client_id);
  std::optional<auth::Principal> find(int64_t id);
  // Up to `limit` client IDs above `after`, in order.
  std::vector<std::string> client_ids(std::string_view after, size_t limit);
  // Whether any principal has it.
  bool is_granted(const auth::Grant& grant);
  // Whether a principal other than `id` has that publish filter.
  bool has_other_publisher(int64_t id, std::string_view filter);
  // Whether a device other than `id` has that publish or subscribe filter.
  bool has_other_device(int64_t id, std::string_view filter);

  // The earliest time at which a principal expires, or 0.
  uint64_t first_expiry_unix_ms();
  // Up to `limit` client IDs of the principals that have expired by then, the earliest first.
  std::vector<std::string> expired_client_ids(uint64_t unix_ms, size_t limit);

  // Inside a transaction. An `id` of 0 creates the principal. Returns it as it is stored.
  auth::Principal write(const auth::Principal& principal);
  void set_last_seen(int64_t id, uint64_t unix_ms);
  // With its filters, grants and producer marks.
  void erase(int64_t id);

 private:
  Database& database_;
};

}  // namespace pssp::store
