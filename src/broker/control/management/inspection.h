#pragma once

#include "broker/control/core_client.h"
#include "broker/messages/management_requests.h"
#include "broker/messages/storage_stats.h"

// The results of the management operations that look at the control thread's own state.
namespace pssp::control {

json::Object report_stats(Duration uptime, const config::Config& config, const CoreClient& cores,
                          const messages::StorageStats& storage);
json::Object report_connections(const CoreClient& cores, const messages::ListConnections& request);
// Adds to getPrincipal's result what is not stored: connections, rates and recent events.
void report_activity(CoreClient& cores, const auth::Principal& principal, const CoreClient::Rates& rates,
                     json::Object& result);

}  // namespace pssp::control
