#include "broker/control/management/principal_operations.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::management {
namespace {

template <typename T>
std::vector<T> without_repeats(std::vector<T> items) {
  std::vector<T> distinct;
  for (T& item : items) {
    if (std::find(distinct.begin(), distinct.end(), item) == distinct.end())
      distinct.push_back(std::move(item));
  }
  return distinct;
}

std::vector<auth::Grant> read_grants(const json::Object& request, std::string_view member) {
  std::vector<auth::Grant> grants;
  if (!request.has(member)) return grants;
  for (const json::Value& value : request.array(member)) {
    const json::Object* entry = value.if_object();
    if (entry == nullptr) throw json::Error(concat(member, " must hold only objects"));
    entry->allow_only({"filter", "mode", "shareGroup", "narrowable", "notBefore"});
    auth::Grant grant{.narrowable = entry->boolean_or("narrowable", false),
                      .not_before_unix_ms = read_time(*entry, "notBefore").value_or(0)};
    grant.filter = entry->string("filter");
    grant.share_group = wire::read_optional_name(*entry, "shareGroup");
    if (entry->string("mode") != (grant.is_shared() ? "shared" : "broadcast")) {
      throw json::Error(R"(a grant's mode must be "shared" with a shareGroup, or "broadcast" without one)");
    }
    grants.push_back(std::move(grant));
  }
  return grants;
}

std::optional<wire::Error> validate_grants(std::string_view member, const std::vector<auth::Grant>& grants) {
  if (grants.size() > auth::kMaxRules) {
    return wire::make_error(wire::code::kLimitExceeded,
                            concat(member, " may have at most ", auth::kMaxRules, " entries"));
  }
  for (const auth::Grant& grant : grants) {
    if (auto refusal = grant.validate(member)) return refusal;
  }
  return std::nullopt;
}

auth::PrincipalSpec read_spec(const json::Object& request) {
  const std::optional<auth::Kind> kind = auth::parse_kind(request.string("kind"));
  if (!kind) throw json::Error(R"(kind must be "device", "worker" or "service")");
  auth::PrincipalSpec spec{.client_id = request.string("clientId"),
                           .username = request.string("username"),
                           .kind = *kind,
                           .publish_filters = request.strings("publishTopics"),
                           .subscribe_filters = request.strings("subscribeTopics")};
  spec.grants = request.has("deliveryGrants") ? read_grants(request, "deliveryGrants")
                                              : auth::broadcast_grants(spec.subscribe_filters);
  spec.expires_unix_ms = request.optional_integer("expiresAt", 1).value_or(0);
  return spec;
}

}  // namespace

Action read_provision(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "username", "kind", "publishTopics", "subscribeTopics",
                      "deliveryGrants", "expiresAt", "keepPassword", "ifExists", "dryRun"});
  const std::string if_exists = request.optional_string("ifExists").value_or("replace");
  if (if_exists != "replace" && if_exists != "fail")
    throw json::Error(R"(ifExists must be "replace" or "fail")");
  const bool keep_password = request.boolean_or("keepPassword", false);
  const bool dry_run = request.boolean_or("dryRun", false);
  auth::PrincipalSpec spec = read_spec(request);
  if (auto refusal = spec.validate()) return std::move(*refusal);
  spec.publish_filters = without_repeats(std::move(spec.publish_filters));
  spec.subscribe_filters = without_repeats(std::move(spec.subscribe_filters));
  spec.grants = without_repeats(std::move(spec.grants));
  return messages::Provision{.spec = std::move(spec),
                             .keep_password = keep_password,
                             .fail_if_exists = if_exists == "fail",
                             .dry_run = dry_run};
}

Action read_rotate_password(const json::Object& request) {
  request.allow_only({"id", "op", "clientId"});
  return messages::RotatePassword{wire::read_name(request, "clientId")};
}

Action read_update_grants(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "add", "remove"});
  messages::UpdateGrants update{.client_id = wire::read_name(request, "clientId")};
  update.add = read_grants(request, "add");
  update.remove = read_grants(request, "remove");
  if (auto refusal = validate_grants("add", update.add)) return std::move(*refusal);
  if (auto refusal = validate_grants("remove", update.remove)) return std::move(*refusal);
  // A grant that is to go is known by its filter and group alone.
  for (auth::Grant& grant : update.remove) grant = {grant.filter, grant.share_group};
  update.add = without_repeats(std::move(update.add));
  update.remove = without_repeats(std::move(update.remove));
  for (const auth::Grant& grant : update.add) {
    const auto is_same = [&grant](const auth::Grant& other) { return other.has_same_key(grant); };
    if (std::ranges::count_if(update.add, is_same) + std::ranges::count_if(update.remove, is_same) > 1) {
      throw json::Error(concat("the grant for ", grant.filter,
                               " is named twice; to change a grant, add it once and do not remove it"));
    }
  }
  return update;
}

Action read_delete(const json::Object& request) {
  request.allow_only({"id", "op", "clientId", "eraseMessages"});
  const bool erase_messages = request.boolean_or("eraseMessages", false);
  return messages::DeletePrincipal{.client_id = wire::read_name(request, "clientId"),
                                   .erase_messages = erase_messages};
}

Action read_get_principal(const json::Object& request) {
  request.allow_only({"id", "op", "clientId"});
  return messages::GetPrincipal{wire::read_name(request, "clientId")};
}

}  // namespace pssp::management
