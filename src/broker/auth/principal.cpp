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

std::optional<wire::Error> check_grant(const PrincipalSpec& spec, const Grant& grant) {
  if (auto refusal = check_filters("deliveryGrants", {&grant.filter, 1})) return refusal;
  if (grant.is_shared()) {
    if (auto refusal = check_name("shareGroup", grant.share_group)) return refusal;
  }
  if (spec.may_subscribe(grant.filter)) return std::nullopt;
  return wire::make_error(wire::code::kInvalidRequest, concat("deliveryGrants has ", grant.filter,
                                                              ", which subscribeTopics does not cover"));
}

bool any_covers(const std::vector<std::string>& filters, std::string_view inner) {
  return std::any_of(filters.begin(), filters.end(),
                     [inner](const std::string& outer) { return wire::covers(outer, inner); });
}

}  // namespace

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

bool PrincipalSpec::may_publish(std::string_view topic, size_t& likely_filter) const {
  if (wire::is_broker_topic(topic)) return false;
  for (size_t tried = 0; tried < publish_filters.size(); ++tried) {
    if (wire::matches(publish_filters[likely_filter], topic)) return true;
    likely_filter = (likely_filter + 1) % publish_filters.size();
  }
  return false;
}

bool PrincipalSpec::may_subscribe(std::string_view filter) const {
  return any_covers(subscribe_filters, filter);
}

bool PrincipalSpec::has_shared_grant() const {
  return std::any_of(grants.begin(), grants.end(), [](const Grant& grant) { return grant.is_shared(); });
}

bool PrincipalSpec::has_broadcast_grant(std::string_view filter) const {
  bool only_shared = false;
  for (const Grant& grant : grants) {
    if (grant.filter != filter) continue;
    if (!grant.is_shared()) return true;
    only_shared = true;
  }
  return kind == Kind::administrator && !only_shared && may_subscribe(filter);
}

wire::OrError<std::string> PrincipalSpec::authorize(const wire::Subscribe& request) const {
  if (!may_subscribe(request.filter)) {
    return wire::make_error(wire::code::kSubscribeNotAuthorized,
                            concat("no subscribe filter of ", client_id, " covers ", request.filter));
  }
  const bool names_group = !request.share_group.empty();
  if (!names_group && has_broadcast_grant(request.filter)) return std::string();

  std::vector<const Grant*> candidates;
  for (const Grant& grant : grants) {
    if (grant.filter == request.filter && (!names_group || grant.share_group == request.share_group)) {
      candidates.push_back(&grant);
    }
  }
  if (candidates.size() != 1) {
    const std::string problem = names_group          ? concat("no grant in group ", request.share_group)
                                : candidates.empty() ? "no delivery grant"
                                                     : "grants in several groups, so shareGroup is needed,";
    return wire::make_error(wire::code::kDeliveryNotAuthorized,
                            concat(client_id, " has ", problem, " for exactly the filter ", request.filter));
  }
  if (auto refusal = wire::check_fits_group(request)) return std::move(*refusal);
  return candidates.front()->share_group;
}

json::Object PrincipalSpec::to_json() const {
  json::Array grant_list;
  for (const Grant& grant : grants) {
    json::Object entry{{"filter", grant.filter}, {"mode", grant.is_shared() ? "shared" : "broadcast"}};
    if (grant.is_shared()) entry.set("shareGroup", grant.share_group);
    grant_list.emplace_back(std::move(entry));
  }
  return {{"clientId", client_id},
          {"username", username},
          {"kind", to_string(kind)},
          {"publishTopics", publish_filters},
          {"subscribeTopics", subscribe_filters},
          {"deliveryGrants", std::move(grant_list)}};
}

std::vector<Grant> broadcast_grants(const std::vector<std::string>& filters) {
  std::vector<Grant> grants;
  grants.reserve(filters.size());
  for (const std::string& filter : filters) grants.push_back({filter, ""});
  return grants;
}

}  // namespace pssp::auth
