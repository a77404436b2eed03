#pragma once

#include "broker/control/management/operations.h"

// Readers of the requests about one principal. JSON of the wrong shape makes them throw json::Error.
namespace pssp::management {

Action read_provision(const json::Object& request);
Action read_rotate_password(const json::Object& request);
Action read_update_grants(const json::Object& request);
Action read_delete(const json::Object& request);
Action read_get_principal(const json::Object& request);

}  // namespace pssp::management
