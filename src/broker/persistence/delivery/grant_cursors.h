#pragma once

#include "broker/persistence/delivery/exchange.h"

// Keeps cursors in step with the grants that they rest on.
namespace pssp::delivery {

struct GrantParts {
  store::Store& store;
  CursorSet& cursors;
  Exchange& exchange;
};

// The broadcast cursors that a change of grants takes from a principal, and what they were owed.
struct RevokedCursors {
  uint64_t cursors = 0;
  uint64_t waiting_messages = 0;
  bool is_exact = true;  // Otherwise there were more than could be counted at once.
};

// Call it in the transaction that has written or deleted the principal. `before` is null for a new one, and
// `after` for one that is deleted. A cursor that `after` may still use keeps its place.
RevokedCursors follow_grants(const GrantParts& parts, store::Transaction& transaction,
                             const auth::Principal* before, const auth::Principal* after, Now now);
// What that would return.
RevokedCursors preview_grants(const GrantParts& parts, const auth::Principal* before,
                              const auth::Principal* after);

}  // namespace pssp::delivery
