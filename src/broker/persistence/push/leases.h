#pragma once

#include <map>

#include "broker/auth/packed_principal.h"
#include "broker/persistence/push/cursor_inboxes.h"
#include "broker/persistence/push/lease_table.h"
#include "broker/persistence/push/wake_schedule.h"

namespace pssp::push {

// Every lease, in memory and on disk, and the rules for replacing one. A refusal
// leaves everything as it was.
class Leases {
 public:
  // Loads them into the schedule.
  Leases(store::Store& store, CursorInboxes& inboxes, WakeSchedule& schedule, const Now& now);

  // What the gateway knows a principal by. The first call for a principal makes it, and stores it; null if
  // the disk has no room for that.
  std::optional<std::string> subject(int64_t principal);
  // Empty if it never asked for one, in which case no capability is its own.
  std::string known_subject(int64_t principal) { return table_.subject(principal); }

  // A lease or a tombstone. Unless it is refused, it is committed when this returns.
  std::optional<wire::Error> put(const auth::PackedPrincipal& owner, const Terms& terms, const Now& now);
  json::Array describe(int64_t principal, const Now& now) const;
  // After the principal's deletion has committed.
  void forget_principal(int64_t principal);

  // Each is one transaction, as large as the budget allows.
  enum class Step { done, more_remains, disk_full };
  Step save_wakes(store::Budget& budget);
  Step sweep(const Now& now, store::Budget& budget);

 private:
  using Key = std::pair<int64_t, std::string>;  // The principal and the installation ID.

  std::optional<wire::Error> check(const auth::PackedPrincipal& owner, const Terms& terms,
                                   const Now& now) const;
  std::vector<const Lease*> owned_by(int64_t principal) const;
  const Lease* find(int64_t principal, const std::string& installation_id) const;
  void insert(Lease lease, const Now& now);
  void erase(const Key& key);

  store::Database& database_;
  store::Committer& committer_;
  LeaseTable table_;
  CursorInboxes& inboxes_;
  WakeSchedule& schedule_;
  std::map<Key, Lease> leases_;
  Key sweep_from_;
};

}  // namespace pssp::push
