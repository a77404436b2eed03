#pragma once

#include "broker/control/management/operations.h"

// Readers of a push gateway's requests. An unknown member makes them throw json::Error, and a bad value gives
// a messages::InvalidWakeOperation.
namespace pssp::management {

Action read_claim_wakes(const json::Object& request);
Action read_revalidate_wakes(const json::Object& request);
Action read_finish_wakes(const json::Object& request);

}  // namespace pssp::management
