#pragma once

#include <vector>

#include "broker/persistence/delivery/grant_cursors.h"
#include "broker/persistence/push/notifier.h"
#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// Creates, changes and deletes principals. One transaction holds the principal, the cursors that its grants
// bring or take away, and the audit entry. A refusal leaves everything as it was.
class Directory {
 public:
  // `push` is null while push is off.
  Directory(store::Store& store, delivery::CursorSet& cursors, delivery::Exchange& exchange,
            Sessions& sessions, push::Notifier* push);

  // The principal, if there is one and the service may touch it.
  wire::OrError<auth::Principal> require(const std::string& client_id,
                                         const messages::StoredPrincipalCheck& may_touch);

  // `entry` says who asks, and is completed here. The result has no ticket yet.
  messages::Done run(const messages::Provision& request, store::AuditEntry entry, Now now);
  messages::Done run(const messages::RotatePassword& request, store::AuditEntry entry, Now now);
  messages::Done run(const messages::UpdateGrants& request, store::AuditEntry entry, Now now);
  messages::Done run(const messages::DeletePrincipal& request, store::AuditEntry entry, Now now);

  void save(const messages::SaveLastSeen& request);

  // Deletes principals that have expired, as far as the budget goes. Returns their sessions.
  messages::Cut expire(Now now, store::Budget& budget);
  Instant next_expiry(Now now) const;

 private:
  // These three work inside a transaction. write() returns the principal as it is stored.
  auth::Principal write(store::Transaction& transaction, const auth::Principal& principal);
  void erase(store::Transaction& transaction, const auth::Principal& principal, Now now);
  // With its presence. Returns the erasure's ID.
  uint64_t erase_own_messages(store::Transaction& transaction, const std::string& client_id,
                              std::vector<std::string> topics, std::string_view actor, Now now);

  store::Store& store_;
  const delivery::GrantParts cursors_;
  Sessions& sessions_;
  push::Notifier* push_;
  uint64_t next_expiry_unix_ms_;  // No principal expires earlier. 0 if none ever does.
};

}  // namespace pssp::persistence
