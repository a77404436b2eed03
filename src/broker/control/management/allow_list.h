#pragma once

#include <optional>
#include <string_view>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "common/wire/error.h"

// What a service's entry in the configuration lets it do. Each check returns `management_not_authorized`,
// with a message that names the member, or nothing.
namespace pssp::management {

// Level by level: a lone `*` stands for one concrete level, `{id}` for the level `id`, any other must be
// equal, and `#` is never within.
bool is_within_topic_pattern(std::string_view pattern, std::string_view filter, std::string_view id = {});

bool has_permission(const config::Service& service, std::string_view permission);
std::optional<wire::Error> check_permission(const config::Service& service, std::string_view permission);
std::optional<wire::Error> check_client_id(const config::Service& service, std::string_view client_id);

// Everything that provisionPrincipal asks for.
std::optional<wire::Error> check_requested(const config::Service& service, const auth::PrincipalSpec& spec);

// A grant for that principal, in the request's list `member`.
std::optional<wire::Error> check_grant(const config::Service& service, std::string_view client_id,
                                       std::string_view member, const auth::Grant& grant);

// A principal that is about to be shown, changed or deleted. The message tells nothing of what is stored.
std::optional<wire::Error> check_stored(const config::Service& service, const auth::PrincipalSpec& stored);
// The same for one whose password the service is about to get, and with it all that the principal may do.
std::optional<wire::Error> check_stored_rights(const config::Service& service,
                                               const auth::PrincipalSpec& stored);

// Whether every topic that `filter` matches is one that the service could grant.
std::optional<wire::Error> check_erasable(const config::Service& service, std::string_view filter);
// The same for a topic of that principal, which decides what `{id}` is.
std::optional<wire::Error> check_erasable_for(const config::Service& service, std::string_view client_id,
                                              std::string_view topic);

}  // namespace pssp::management
