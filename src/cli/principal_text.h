#pragma once

#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/console/console.h"
#include "pssp/management.h"

// Principals and their grants in words. All of it is printable.
namespace pssp::cli {

// As the flags write them, such as "workers=jobs/+" or "a/+ (narrowable)".
std::string describe_grants(const std::vector<DeliveryGrant>& grants);

// A line for each kind of thing that went. `verb` begins them, such as "Removed".
std::vector<std::string> describe_removed(const Removed& removed, std::string_view verb);

// A result of getPrincipal as rows of a label and its text.
console::Table describe_principal(const json::Object& principal);

}  // namespace pssp::cli
