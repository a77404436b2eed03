#pragma once

#include <vector>

#include "broker/messages/management_requests.h"
#include "broker/persistence/store/store.h"

// The management operations that order erasures and ask about them (docs/management.md).
namespace pssp::persistence {

// `entry` says who asks. It is completed here, and stored in the erasure's transaction.
wire::Outcome erase_messages(store::Store& store, const messages::EraseMessages& request,
                             store::AuditEntry entry, Now now);
wire::Outcome report_erasure(store::Store& store, const messages::EraseStatus& request,
                             std::string_view actor);

// The topics without wildcards that a principal has, each once.
struct ConcreteTopics {
  std::vector<std::string> own;     // Their messages go with it.
  std::vector<std::string> shared;  // They are another principal's too.
};

// Refuses unless the service may erase all of the principal's own topics, and an erasure can be ordered now.
wire::OrError<ConcreteTopics> plan_erasure(store::Store& store, const messages::DeletePrincipal& request,
                                           const auth::Principal& principal);

}  // namespace pssp::persistence
