#pragma once

#include <functional>

#include "broker/persistence/backup_schedule.h"
#include "broker/persistence/directory.h"
#include "broker/persistence/operations.h"

namespace pssp::persistence {

// The persistence thread's side of the management plane (docs/management.md): it carries out and audits
// requests, and does what falls due without one.
class Manager {
 public:
  // All of these outlive the manager.
  struct Parts {
    store::Store& store;
    const delivery::Settings& settings;
    delivery::CursorSet& cursors;
    delivery::Exchange& exchange;
    Sessions& sessions;
    push::Notifier* push;  // Null while push is off.
    recovery::Backup& backup;
    messages::StorageStats& stats;
  };
  // Sends the control thread a Done that nobody asked for, once what it reports is durable.
  using Announce = std::function<void(messages::Done)>;

  Manager(const Parts& parts, Announce announce);

  // Any request but a WakeOperation, whose answer may have to wait. The result must not be made known before
  // the committer says that it is durable.
  messages::Done manage(const messages::Manage& request, Now now);

  // Each turn of a serving broker, before its requests.
  void step(Now now, store::Budget& budget);
  Instant next_deadline(Now now) const;

 private:
  messages::Done perform(const messages::Manage& request, const store::AuditEntry& entry, Now now);
  messages::Done get_principal(const messages::GetPrincipal& request, const store::AuditEntry& entry);
  void check_groups();

  const Parts parts_;
  const Announce announce_;
  Directory directory_;
  Operations operations_;
  BackupSchedule backups_{parts_.backup, parts_.stats};
  delivery::Settings checked_settings_;  // The last whose groups were compared with the grants.
};

}  // namespace pssp::persistence
