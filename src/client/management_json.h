#pragma once

#include "common/base/json.h"
#include "pssp/management.h"

// The types of pssp/management.h as the protocol has them. The readers throw json::Error.
namespace pssp::client {

json::Array grants_to_json(const std::vector<DeliveryGrant>& grants);
std::vector<DeliveryGrant> read_grants(const json::Array& grants);

json::Object provision_members(const ProvisionRequest& request);
ProvisionResult read_provision_result(const json::Object& result);
json::Object to_json(const Removed& removed);

UpdatedGrants read_updated_grants(const json::Object& result);
DeadLetter read_dead_letter(const json::Value& item);

}  // namespace pssp::client
