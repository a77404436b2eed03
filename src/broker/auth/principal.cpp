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
  if (auto refusal = grant.validate("deliveryGrants")) return refusal;
  const auto differs = [&](const Grant& other) { return other.has_same_key(grant) && other != grant; };
  if (std::any_of(spec.grants.begin(), spec.grants.end(), differs)) {
    return wire::make_error(wire::code::kInvalidRequest,
                            concat("deliveryGrants has ", grant.filter, " twice, with different members"));
  }
  if (spec.may_subscribe(grant.filter)) return std::nullopt;
  return wire::make_error(wire::code::kInvalidRequest, concat("deliveryGrants has ", grant.filter,
                                                              ", which subscribeTopics does not cover"));
}

bool any_covers(const std::vector<std::string>& filters, std::string_view inner) {
  return std::any_of(filters.begin(), filters.end(),
                     [inner](const std::string& outer) { return wire::covers(outer, inner); });
}

// Whether some topic matches both.
bool filters_overlap(std::string_view first, std::string_view second) {
  if (wire::is_broker_topic(first) != wire::is_broker_topic(second)) return false;
  wire::Levels ours(first);
  wire::Levels theirs(second);
  while (!ours.done() && !theirs.done()) {
    const std::string_view a = ours.next();
    const std::string_view b = theirs.next();
    if (a == "#" || b == "#") return true;
    if (a != b && a != "+" && b != "+") return false;
  }
  // A last # also matches the level above it.
  return (ours.done() || ours.next() == "#") && (theirs.done() || theirs.next() == "#");
}

// The grant for that very filter, or else the narrowable one that reaches back furthest. Null if there is
// neither.
const Grant* find_broadcast_grant(const std::vector<Grant>& grants, std::string_view filter) {
  const Grant* narrowed = nullptr;
  for (const Grant& grant : grants) {
    if (grant.is_shared()) continue;
    if (grant.filter == filter) return &grant;
    if (!grant.narrowable || !wire::covers(grant.filter, filter)) continue;
    if (narrowed == nullptr || grant.not_before_unix_ms < narrowed->not_before_unix_ms) narrowed = &grant;
  }
  const auto is_groups_work = [filter](const Grant& grant) {
    return grant.is_shared() && filters_overlap(grant.filter, filter);
  };
  return narrowed != nullptr && std::none_of(grants.begin(), grants.end(), is_groups_work) ? narrowed
                                                                                           : nullptr;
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
  if (find_broadcast_grant(grants, filter) != nullptr) return true;
  const auto is_for_filter = [filter](const Grant& grant) { return grant.filter == filter; };
  return kind == Kind::administrator && std::none_of(grants.begin(), grants.end(), is_for_filter) &&
         may_subscribe(filter);
}

uint64_t PrincipalSpec::not_before_unix_ms(std::string_view filter, std::string_view share_group) const {
  for (const Grant& grant : grants) {
    if (grant.filter == filter && grant.share_group == share_group) return grant.not_before_unix_ms;
  }
  const Grant* narrowed = share_group.empty() ? find_broadcast_grant(grants, filter) : nullptr;
  return narrowed != nullptr ? narrowed->not_before_unix_ms : 0;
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
      return wire::covers(filter, grant.filter) && !may_subscribe(grant.filter);
    };
    if (std::any_of(grants.begin(), grants.end(), needs_it)) subscribe_filters.push_back(filter);
  }
  for (const Grant& grant : add) {
    take_away(grant);
    grants.push_back(grant);
    if (!may_subscribe(grant.filter)) subscribe_filters.push_back(grant.filter);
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
