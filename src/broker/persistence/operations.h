#pragma once

#include "broker/persistence/delivery/exchange.h"
#include "broker/persistence/recovery/backup.h"
#include "common/base/json.h"

namespace pssp::persistence {

// The management operations that look at, or mend, what the persistence thread owns (docs/management.md).
class Operations {
 public:
  Operations(store::Store& store, delivery::Exchange& exchange, recovery::Backup& backup)
      : store_(store), exchange_(exchange), backup_(backup) {}

  // `entry` says who asks, and is completed and stored here. Throws a wire::Refusal, a json::Error or
  // StorageFull, having changed nothing.
  json::Object run(const json::Object& request, store::AuditEntry entry, Now now);

 private:
  json::Object list_principals(const json::Object& request);
  json::Object list_cursors(const json::Object& request);
  json::Object list_audit(const json::Object& request);
  json::Object trace(const json::Object& request, Now now);
  json::Object move_cursor(const json::Object& request, store::AuditEntry& entry);
  json::Object delete_cursor(const json::Object& request, store::AuditEntry& entry, Now now);

  json::Object describe(const delivery::Cursor& cursor);
  delivery::Cursor* find_cursor(const json::Object& request);

  store::Store& store_;
  delivery::Exchange& exchange_;
  recovery::Backup& backup_;
};

}  // namespace pssp::persistence
