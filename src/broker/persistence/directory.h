#pragma once

#include <optional>
#include <string>

#include "broker/persistence/sessions.h"

namespace pssp::persistence {

// Creates, changes and deletes principals. One transaction holds the principal, the cursors that its grants
// bring or take away, and the audit entry. A refusal, or a store::StorageFull, leaves everything as it was.
class Directory {
 public:
  Directory(store::Store& store, delivery::Exchange& exchange, Sessions& sessions)
      : store_(store), exchange_(exchange), sessions_(sessions) {}

  // Hears the ID of each principal whose deletion has committed.
  std::function<void(int64_t)> on_erased;

  // `entry` says who asks. If the change is made, it is completed and stored here. The result has no ticket
  // yet.
  messages::Done provision(const messages::Provision& request, store::AuditEntry entry, Now now);
  messages::Done erase(const messages::DeletePrincipal& request, store::AuditEntry entry, Now now);

 private:
  void add_cursors(store::Transaction& transaction, const auth::Principal* before,
                   const auth::Principal& after, Now now);
  void drop_cursors(store::Transaction& transaction, const auth::Principal& before,
                    const auth::Principal* after, Now now);
  void create_cursor(store::Transaction& transaction, store::CursorKey key, uint64_t idle_since_unix_ms);
  void set_idle_since(store::Transaction& transaction, delivery::Cursor& group, uint64_t unix_ms);

  store::Store& store_;
  delivery::Exchange& exchange_;
  Sessions& sessions_;
};

}  // namespace pssp::persistence
