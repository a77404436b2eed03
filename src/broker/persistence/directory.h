#pragma once

#include "broker/persistence/push/notifier.h"
#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// Creates, changes and deletes principals. One transaction holds the principal, the cursors that its grants
// bring or take away, and the audit entry. A refusal leaves everything as it was.
class Directory {
 public:
  // `push` is null while push is off.
  Directory(store::Store& store, delivery::CursorSet& cursors, delivery::Exchange& exchange,
            Sessions& sessions, push::Notifier* push)
      : store_(store), cursors_(cursors), exchange_(exchange), sessions_(sessions), push_(push) {}

  // `entry` says who asks, and is completed here. The result has no ticket yet.
  messages::Done provision(const messages::Provision& request, store::AuditEntry entry, Now now);
  messages::Done erase(const messages::DeletePrincipal& request, store::AuditEntry entry, Now now);

 private:
  void add_cursors(store::Transaction& transaction, const auth::Principal* before,
                   const auth::Principal& after, Now now);
  void drop_cursors(store::Transaction& transaction, const auth::Principal& before,
                    const auth::Principal* after, Now now);

  store::Store& store_;
  delivery::CursorSet& cursors_;
  delivery::Exchange& exchange_;
  Sessions& sessions_;
  push::Notifier* push_;
};

}  // namespace pssp::persistence
