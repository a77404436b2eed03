#pragma once

#include "broker/persistence/push/lease.h"
#include "common/base/json.h"
#include "common/wire/error.h"

// The REQUESTs of the data plane, all of which are about push leases (docs/push.md).
namespace pssp::push {

enum class LeaseOperation { get_info, put, revoke, list };

wire::OrError<LeaseOperation> read_lease_operation(const json::Object& request);

// The rest of the request: a lease for `put`, a tombstone for `revoke`, and empty terms for the others.
wire::OrError<Terms> read_terms(LeaseOperation operation, const json::Object& request, uint64_t unix_ms);

}  // namespace pssp::push
