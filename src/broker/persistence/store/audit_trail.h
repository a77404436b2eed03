#pragma once

#include <vector>

#include "broker/persistence/store/committer.h"
#include "common/base/json.h"

namespace pssp::store {

struct AuditEntry {
  uint64_t id = 0;  // The trail's to give.
  uint64_t unix_ms = 0;
  std::string actor;
  std::string action;
  std::string target;
  std::string outcome;  // "ok", or an error code.
  std::string detail;

  json::Object to_json() const;
};

class AuditTrail {
 public:
  // Longer texts are cut, so that an entry has a bounded size.
  static constexpr size_t kMaxFieldBytes = 2000;

  explicit AuditTrail(Database& database) : database_(database) {}

  // Inside the transaction of what it records.
  void add(const AuditEntry& entry);
  // For a request that changed nothing, in a transaction of its own. While the disk is full it goes to the
  // log instead, so that such requests cannot use up the reserve.
  void add_if_room(Committer& committer, const AuditEntry& entry);

  std::vector<AuditEntry> oldest_after(uint64_t id, size_t limit);
  std::vector<AuditEntry> newest_before(uint64_t id, size_t limit);

  // Deletes some of the entries that are too old or too many.
  void trim(Committer& committer, uint64_t before_unix_ms, uint64_t max_rows);

 private:
  Database& database_;
};

}  // namespace pssp::store
