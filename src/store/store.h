#pragma once

#include <string>

#include "store/audit_trail.h"
#include "store/carried_messages.h"
#include "store/cursor_table.h"
#include "store/database.h"
#include "store/log.h"
#include "store/principal_table.h"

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
