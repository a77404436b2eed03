#pragma once

#include <string>

#include "broker/persistence/store/audit_trail.h"
#include "broker/persistence/store/carried_messages.h"
#include "broker/persistence/store/cursor_table.h"
#include "broker/persistence/store/database.h"
#include "broker/persistence/store/log.h"
#include "broker/persistence/store/principal_table.h"

namespace pssp::store {

// An open database and its tables. The caller holds the Lock.
class Store {
 public:
  // Writes the schema into an empty file.
  static void initialize(const std::string& path, const Options& options);

  // Checks, migrates and recovers it.
  Store(const std::string& path, const Options& options);

  Database database;
  Log log;
  CursorTable cursors{database};
  CarriedMessages carried{database};
  PrincipalTable principals{database};
  AuditTrail audit{database};
};

}  // namespace pssp::store
