#pragma once

#include <functional>

#include "broker/persistence/push/lease.h"
#include "broker/persistence/store/database.h"

namespace pssp::push {

// Leases, their wakes and the principals' subjects. The rows go when their principal does.
class LeaseTable {
 public:
  explicit LeaseTable(store::Database& database) : database_(database) {}

  void for_each(const std::function<void(Lease)>& visit);
  // Empty if the principal has none yet.
  std::string subject(int64_t principal);

  // The rest are called inside a transaction.
  void add_subject(int64_t principal, const std::string& subject);
  // With its wake, in place of any with the same principal and installation ID. Returns its ID.
  int64_t write(const Lease& lease);
  void write_wake(int64_t lease_id, const Wake& wake);
  void erase(int64_t lease_id);

 private:
  store::Database& database_;
};

}  // namespace pssp::push
