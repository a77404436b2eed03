#pragma once

#include <optional>
#include <string_view>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "common/wire/error.h"

// What a service's entry in the configuration lets it do. Each check returns `management_not_authorized`,
// with a message that names the member, or nothing.
namespace pssp::management {

// Level by level: a lone `*` stands for one concrete level, any other must be equal, and `#` is never within.
bool is_within_topic_pattern(std::string_view pattern, std::string_view filter);

std::optional<wire::Error> check_permission(const config::Service& service, std::string_view permission);
std::optional<wire::Error> check_client_id(const config::Service& service, std::string_view client_id);

// Everything that provisionPrincipal asks for.
std::optional<wire::Error> check_requested(const config::Service& service, const auth::PrincipalSpec& spec);

// A principal that is about to be replaced or deleted. The message tells nothing of what is stored.
std::optional<wire::Error> check_stored(const config::Service& service, const auth::PrincipalSpec& stored);

}  // namespace pssp::management
