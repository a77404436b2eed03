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

  // Inside a transaction. An `id` of 0 creates the principal. Returns it as it is stored.
  auth::Principal write(const auth::Principal& principal);
  // With its filters, grants and producer marks.
  void erase(int64_t id);

 private:
  Database& database_;
};

}  // namespace pssp::store
