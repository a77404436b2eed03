#pragma once

#include "broker/control/context.h"
#include "broker/control/management/operations.h"

// The results of the management operations that look at the control thread's own state.
namespace pssp::control {

json::Object report_stats(const Context& context);
json::Object report_connections(const Sessions& sessions, const messages::ListConnections& request);

}  // namespace pssp::control
