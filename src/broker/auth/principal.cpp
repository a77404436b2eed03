#include "broker/auth/principal.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::auth {
namespace {

constexpr std::array<std::string_view, 4> kKindNames = {"device", "worker", "service", "administrator"};

std::optional<wire::Error> check_name(std::string_view member, std::string_view name) {
  if (wire::is_valid_name(name)) return std::nullopt;
  return wire::make_error(wire::code::kInvalidRequest, concat(member, " must be ", wire::kNameRule));
}

std::optional<wire::Error> check_count(std::string_view member, size_t count) {
  if (count <= kMaxRules) return std::nullopt;
  return wire::make_error(wire::code::kLimitExceeded,
                          concat(member, " may have at most ", kMaxRules, " entries"));
}

std::optional<wire::Error> check_filters(std::string_view member, std::span<const std::string> filters) {
  for (const std::string& filter : filters) {
    if (wire::is_valid_filter(filter)) continue;
    return wire::make_error(wire::code::kInvalidFilter, concat(member, " has \"", printable(filter),
                                                               "\", but a filter is ", wire::kFilterRule));
  }
  return std::nullopt;
}

bool any_covers(const std::vector<std::string>& filters, std::string_view inner) {
  return std::any_of(filters.begin(), filters.end(),
                     [inner](const std::string& outer) { return wire::covers(outer, inner); });
}

std::optional<wire::Error> check_grant(const PrincipalSpec& spec, const Grant& grant) {
  if (auto refusal = grant.validate("deliveryGrants")) return refusal;
  const auto differs = [&](const Grant& other) { return other.has_same_key(grant) && other != grant; };
  if (std::any_of(spec.grants.begin(), spec.grants.end(), differs)) {
    return wire::make_error(wire::code::kInvalidRequest,
                            concat("deliveryGrants has ", grant.filter, " twice, with different members"));
  }
  if (any_covers(spec.subscribe_filters, grant.filter)) return std::nullopt;
  return wire::make_error(wire::code::kInvalidRequest, concat("deliveryGrants has ", grant.filter,
                                                              ", which subscribeTopics does not cover"));
}

}  // namespace

std::optional<wire::Error> Grant::validate(std::string_view member) const {
  if (auto refusal = check_filters(member, {&filter, 1})) return refusal;
  if (!is_shared()) return std::nullopt;
  if (narrowable) {
    return wire::make_error(wire::code::kInvalidRequest,
                            "only a broadcast grant can be narrowable, since a group has one filter");
  }
  return check_name("shareGroup", share_group);
}

json::Object Grant::to_json() const {
  json::Object object{{"filter", filter}, {"mode", is_shared() ? "shared" : "broadcast"}};
  if (is_shared()) object.set("shareGroup", share_group);
  if (narrowable) object.set("narrowable", true);
  if (not_before_unix_ms != 0) object.set("notBefore", not_before_unix_ms);
  return object;
}

std::string_view to_string(Kind kind) {
  return kKindNames[static_cast<size_t>(kind)];
}

std::optional<Kind> parse_kind(std::string_view text) {
  const auto* found = std::find(kKindNames.begin(), kKindNames.end(), text);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<Kind>(found - kKindNames.begin());
}

std::optional<wire::Error> PrincipalSpec::validate() const {
  if (auto refusal = check_name("clientId", client_id)) return refusal;
  if (auto refusal = check_name("username", username)) return refusal;
  if (auto refusal = check_count("publishTopics", publish_filters.size())) return refusal;
  if (auto refusal = check_count("subscribeTopics", subscribe_filters.size())) return refusal;
  if (auto refusal = check_count("deliveryGrants", grants.size())) return refusal;
  if (auto refusal = check_filters("publishTopics", publish_filters)) return refusal;
  if (auto refusal = check_filters("subscribeTopics", subscribe_filters)) return refusal;
  for (const Grant& grant : grants) {
    if (auto refusal = check_grant(*this, grant)) return refusal;
  }
  return std::nullopt;
}

void PrincipalSpec::change_grants(const std::vector<Grant>& add, const std::vector<Grant>& remove) {
  const auto take_away = [this](const Grant& unwanted) {
    return std::erase_if(grants, [&](const Grant& grant) { return grant.has_same_key(unwanted); }) > 0;
  };
  std::vector<std::string> released;
  for (const Grant& grant : remove) {
    if (take_away(grant)) released.push_back(grant.filter);
  }
  for (const std::string& filter : released) {
    if (std::erase(subscribe_filters, filter) == 0) continue;
    const auto needs_it = [&](const Grant& grant) {
      return wire::covers(filter, grant.filter) && !any_covers(subscribe_filters, grant.filter);
    };
    if (std::any_of(grants.begin(), grants.end(), needs_it)) subscribe_filters.push_back(filter);
  }
  for (const Grant& grant : add) {
    take_away(grant);
    grants.push_back(grant);
    if (!any_covers(subscribe_filters, grant.filter)) subscribe_filters.push_back(grant.filter);
  }
}

json::Object PrincipalSpec::to_json() const {
  json::Object object{{"clientId", client_id},
                      {"username", username},
                      {"kind", to_string(kind)},
                      {"publishTopics", publish_filters},
                      {"subscribeTopics", subscribe_filters},
                      {"deliveryGrants", auth::to_json(grants)}};
  if (expires_unix_ms != 0) object.set("expiresAt", expires_unix_ms);
  return object;
}

json::Array to_json(const std::vector<Grant>& grants) {
  json::Array list;
  list.reserve(grants.size());
  for (const Grant& grant : grants) list.emplace_back(grant.to_json());
  return list;
}

std::vector<Grant> broadcast_grants(const std::vector<std::string>& filters) {
  std::vector<Grant> grants;
  grants.reserve(filters.size());
  for (const std::string& filter : filters) grants.push_back({filter, ""});
  return grants;
}

}  // namespace pssp::auth
