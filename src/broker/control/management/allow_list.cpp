#include "broker/control/management/allow_list.h"

#include <algorithm>

#include "common/base/glob.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::management {
namespace {

template <typename T, typename Item>
bool lists(const std::vector<T>& list, const Item& item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

bool is_concrete(std::string_view level) {
  return !level.empty() && !level.starts_with('$') && level.find_first_of("+#*") == std::string_view::npos;
}

bool allows_kind(const config::Service& service, auth::Kind kind) {
  return kind != auth::Kind::administrator && lists(service.principal_kinds, kind);
}

wire::Error outside(const config::Service& service, std::string_view what, std::string_view setting) {
  return wire::make_error(wire::code::kManagementNotAuthorized,
                          concat(what, " is outside the ", setting, " of service ", service.service_id));
}

// What `*` matched in the first pattern that matches. Empty if that has no one star.
std::string_view id_in(const config::Service& service, std::string_view client_id) {
  for (const std::string& pattern : service.client_id_patterns) {
    if (!glob_matches(pattern, client_id)) continue;
    if (std::count(pattern.begin(), pattern.end(), '*') != 1) return {};
    return client_id.substr(pattern.find('*'), client_id.size() - (pattern.size() - 1));
  }
  return {};
}

// Calls allows(level of the pattern, level of the filter) for each pair.
template <typename Allows>
bool allows_each_level(std::string_view pattern, std::string_view filter, Allows allows) {
  wire::Levels allowed(pattern);
  wire::Levels requested(filter);
  while (!allowed.done() && !requested.done()) {
    const std::string_view expected = allowed.next();
    const std::string_view level = requested.next();
    if (level == "#" || !allows(expected, level)) return false;
  }
  return allowed.done() && requested.done();
}

bool allows_level(std::string_view expected, std::string_view level, std::string_view id) {
  if (expected == "*") return is_concrete(level);
  if (expected == config::kIdLevel) return is_concrete(level) && level == id;
  return expected == level;
}

std::optional<wire::Error> check_topics(const config::Service& service, std::string_view client_id,
                                        std::string_view member, const std::vector<std::string>& filters,
                                        std::string_view setting, const std::vector<std::string>& patterns) {
  const std::string_view id = id_in(service, client_id);
  for (const std::string& filter : filters) {
    const auto holds = [&](const std::string& pattern) {
      return is_within_topic_pattern(pattern, filter, id);
    };
    if (std::ranges::any_of(patterns, holds)) continue;
    wire::Error error = outside(service, concat(member, " entry ", filter), setting);
    if (filter.ends_with('#')) error.message += ": only `pssp-broker principal add` can give a filter with #";
    return error;
  }
  return std::nullopt;
}

// Without an `id`, the first {id} of a pattern may be any name, and the others must repeat it.
bool is_erasable(const config::Service& service, std::string_view filter,
                 std::optional<std::string_view> id) {
  const auto holds = [&](const std::string& pattern) {
    std::optional<std::string_view> bound = id;
    return allows_each_level(pattern, filter, [&](std::string_view expected, std::string_view level) {
      if (expected == config::kIdLevel && !bound && wire::is_valid_name(level)) bound = level;
      return (expected == "+" && is_concrete(level)) || allows_level(expected, level, bound.value_or(""));
    });
  };
  return std::ranges::any_of(service.publish_topic_patterns, holds) ||
         std::ranges::any_of(service.subscribe_topic_patterns, holds);
}

constexpr std::string_view kBothPatternLists = "publish_topic_patterns and subscribe_topic_patterns";

}  // namespace

bool is_within_topic_pattern(std::string_view pattern, std::string_view filter, std::string_view id) {
  return allows_each_level(pattern, filter, [id](std::string_view expected, std::string_view level) {
    return allows_level(expected, level, id);
  });
}

bool has_permission(const config::Service& service, std::string_view permission) {
  return lists(service.permissions, permission);
}

std::optional<wire::Error> check_permission(const config::Service& service, std::string_view permission) {
  if (has_permission(service, permission)) return std::nullopt;
  return outside(service, concat("op needs the permission ", permission, ", which"), "permissions");
}

std::optional<wire::Error> check_client_id(const config::Service& service, std::string_view client_id) {
  if (any_glob_matches(service.client_id_patterns, client_id)) return std::nullopt;
  return outside(service, concat("clientId ", client_id), "client_id_patterns");
}

std::optional<wire::Error> check_requested(const config::Service& service, const auth::PrincipalSpec& spec) {
  if (!allows_kind(service, spec.kind)) {
    return outside(service, concat("kind ", auth::to_string(spec.kind)), "principal_kinds");
  }
  if (auto error = check_client_id(service, spec.client_id)) return error;
  if (!any_glob_matches(service.username_patterns, spec.username)) {
    return outside(service, concat("username ", spec.username), "username_patterns");
  }
  if (auto error = check_topics(service, spec.client_id, "publishTopics", spec.publish_filters,
                                "publish_topic_patterns", service.publish_topic_patterns)) {
    return error;
  }
  if (auto error = check_topics(service, spec.client_id, "subscribeTopics", spec.subscribe_filters,
                                "subscribe_topic_patterns", service.subscribe_topic_patterns)) {
    return error;
  }
  for (const auth::Grant& grant : spec.grants) {
    if (auto error = check_grant(service, spec.client_id, "deliveryGrants", grant)) return error;
  }
  return std::nullopt;
}

std::optional<wire::Error> check_grant(const config::Service& service, std::string_view client_id,
                                       std::string_view member, const auth::Grant& grant) {
  if (!(grant.is_shared() ? service.allows_shared : service.allows_broadcast)) {
    return outside(service, concat(member, " mode ", grant.is_shared() ? "shared" : "broadcast"),
                   "allowed_delivery_modes");
  }
  if (grant.is_shared() && !lists(service.allowed_share_groups, grant.share_group)) {
    return outside(service, concat(member, " shareGroup ", grant.share_group), "allowed_share_groups");
  }
  if (grant.narrowable && !service.allows_narrowable) {
    return outside(service, concat(member, " narrowable"), "allow_narrowable_grants");
  }
  // Being covered by an allowed filter is not enough: each filter of a group has a cursor of its own, which
  // holds on to messages.
  return check_topics(service, client_id, member, {grant.filter}, "subscribe_topic_patterns",
                      service.subscribe_topic_patterns);
}

std::optional<wire::Error> check_stored(const config::Service& service, const auth::PrincipalSpec& stored) {
  if (!allows_kind(service, stored.kind)) {
    return outside(service, concat("the stored kind of clientId ", stored.client_id), "principal_kinds");
  }
  if (!any_glob_matches(service.username_patterns, stored.username)) {
    return outside(service, concat("the stored username of clientId ", stored.client_id),
                   "username_patterns");
  }
  return std::nullopt;
}

std::optional<wire::Error> check_stored_rights(const config::Service& service,
                                               const auth::PrincipalSpec& stored) {
  if (auto error = check_stored(service, stored)) return error;
  if (!check_requested(service, stored)) return std::nullopt;
  return outside(service, concat("a stored filter or grant of clientId ", stored.client_id), "entry");
}

std::optional<wire::Error> check_erasable(const config::Service& service, std::string_view filter) {
  if (is_erasable(service, filter, std::nullopt)) return std::nullopt;
  return outside(service, concat("filter ", filter, filter.ends_with('#') ? ", like any with #," : ""),
                 kBothPatternLists);
}

std::optional<wire::Error> check_erasable_for(const config::Service& service, std::string_view client_id,
                                              std::string_view topic) {
  if (is_erasable(service, topic, id_in(service, client_id))) return std::nullopt;
  return outside(service, concat("a stored topic of clientId ", client_id), kBothPatternLists);
}

}  // namespace pssp::management
