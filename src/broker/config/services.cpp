#include "broker/config/services.h"

#include <algorithm>
#include <set>

#include "broker/config/keys.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::config {
namespace {

// Each of these returns what is wrong with a list entry, or nothing.

std::string find_glob_problem(std::string glob) {
  std::replace(glob.begin(), glob.end(), '*', 'x');
  return wire::is_valid_name(glob) ? ""
                                   : concat("must be ", wire::kNameRule, ", with * as the only wildcard");
}

std::string find_group_problem(const std::string& name) {
  return wire::is_valid_name(name) ? "" : concat("must be an exact group name: ", wire::kNameRule);
}

std::string find_pattern_problem(const std::string& pattern) {
  if (pattern.find('#') != pattern.npos) {
    return "has #, which no service may grant; spell out each level, with * for any one name";
  }
  for (wire::Levels levels(pattern); !levels.done();) {
    const std::string_view level = levels.next();
    if (level != kIdLevel && level.find(kIdLevel) != level.npos) {
      return "has {id} inside a level; it must be a whole level, as in /api/devices/{id}/commands";
    }
    if (level.size() > 1 && level.find_first_of("*+") != level.npos) {
      return "has * or + inside a level; each must be a whole level, as in /api/devices/*/commands";
    }
  }
  return wire::is_valid_filter(pattern) ? "" : concat("must be ", wire::kFilterRule);
}

template <typename FindProblem>
std::vector<std::string> read_checked(const toml::Table& table, std::string_view key,
                                      FindProblem find_problem) {
  std::vector<std::string> entries = table.strings(key);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (const std::string problem = find_problem(entries[i]); !problem.empty())
      table.fail_entry(key, i, problem);
  }
  return entries;
}

// {id} is what the star of a client ID pattern matched, so each must have exactly one.
void check_id_is_defined(const toml::Table& table, const Service& service) {
  const auto has_id = [](const std::string& pattern) { return pattern.find(kIdLevel) != pattern.npos; };
  if (std::ranges::none_of(service.publish_topic_patterns, has_id) &&
      std::ranges::none_of(service.subscribe_topic_patterns, has_id)) {
    return;
  }
  for (size_t i = 0; i < service.client_id_patterns.size(); ++i) {
    if (std::ranges::count(service.client_id_patterns[i], '*') == 1) continue;
    table.fail_entry("client_id_patterns", i,
                     "must have exactly one *, since {id} in a topic pattern is what that matched");
  }
}

Service read_service(const toml::Table& table) {
  table.allow_only({"service_id", "enabled", "ed25519_public_key", "permissions", "principal_kinds",
                    "client_id_patterns", "username_patterns", "allowed_delivery_modes",
                    "allowed_share_groups", "publish_topic_patterns", "subscribe_topic_patterns",
                    "allow_narrowable_grants"});
  Service service{
      .service_id = read_name(table, "service_id"),
      .enabled = table.boolean_or("enabled", true),
      .ed25519_public_key = KeyReader::public_key(table, "ed25519_public_key"),
  };
  const toml::Names permissions = {permission::kProvision, permission::kDelete, permission::kInspect,
                                   permission::kOperate,   permission::kErase,  permission::kPushDeliver};
  for (const size_t position : table.choices("permissions", permissions)) {
    service.permissions.emplace_back(permissions.begin()[position]);
  }
  read_checked(table, "principal_kinds", [](const std::string& name) {
    if (name == "administrator") return "is administrator, which only offline commands may create; remove it";
    return auth::parse_kind(name) ? "" : R"(must be one of "device", "worker", "service")";
  });
  service.principal_kinds = read_kinds(table, "principal_kinds");
  service.client_id_patterns = read_name_patterns(table, "client_id_patterns");
  service.username_patterns = read_name_patterns(table, "username_patterns");
  for (const size_t mode : table.choices("allowed_delivery_modes", {"broadcast", "shared"})) {
    (mode == 0 ? service.allows_broadcast : service.allows_shared) = true;
  }
  service.allowed_share_groups = read_checked(table, "allowed_share_groups", find_group_problem);
  service.publish_topic_patterns = read_checked(table, "publish_topic_patterns", find_pattern_problem);
  service.subscribe_topic_patterns = read_checked(table, "subscribe_topic_patterns", find_pattern_problem);
  service.allows_narrowable = table.boolean_or("allow_narrowable_grants", false);
  check_id_is_defined(table, service);
  return service;
}

// An empty list allows nothing, which is easily mistaken for allowing everything.
void warn_of_empty_lists(const toml::Table& table, const Service& service,
                         std::vector<std::string>& warnings) {
  const bool manages_principals = std::any_of(
      service.permissions.begin(), service.permissions.end(),
      [](const std::string& name) { return name == permission::kProvision || name == permission::kDelete; });
  if (!service.enabled || !manages_principals) return;
  for (const std::string_view key : {"principal_kinds", "client_id_patterns", "username_patterns"}) {
    if (table.strings(key).empty()) {
      warnings.push_back(table.describe(key, "is empty, so this service can manage no principal; list some"));
    }
  }
}

// A level such as {clientId} is a valid name, so it cannot be refused, but it was surely meant as {id}.
void warn_of_placeholders(const toml::Table& table, std::vector<std::string>& warnings) {
  const auto has_placeholder = [](const std::string& pattern) {
    for (wire::Levels levels(pattern); !levels.done();) {
      const std::string_view level = levels.next();
      if (level != kIdLevel && level.starts_with('{') && level.ends_with('}')) return true;
    }
    return false;
  };
  for (const std::string_view key : {"publish_topic_patterns", "subscribe_topic_patterns"}) {
    if (std::ranges::none_of(table.strings(key), has_placeholder)) continue;
    warnings.push_back(
        table.describe(key, "has a level in braces that allows only itself; did you mean {id}?"));
  }
}

}  // namespace

std::vector<Service> read_services(const toml::Table& management, std::vector<std::string>& warnings) {
  std::vector<Service> services;
  std::set<std::string> seen;
  for (const toml::Table& table : management.tables("allowed_services")) {
    const Service& service = services.emplace_back(read_service(table));
    if (!seen.insert(service.service_id).second) {
      table.fail("service_id", "is repeated; give each service its own ID");
    }
    warn_of_empty_lists(table, service, warnings);
    warn_of_placeholders(table, warnings);
  }
  return services;
}

std::vector<auth::Kind> read_kinds(const toml::Table& table, std::string_view key) {
  std::vector<auth::Kind> kinds;
  for (const size_t position : table.choices(key, {"device", "worker", "service", "administrator"})) {
    kinds.push_back(static_cast<auth::Kind>(position));
  }
  return kinds;
}

std::vector<std::string> read_name_patterns(const toml::Table& table, std::string_view key) {
  return read_checked(table, key, find_glob_problem);
}

std::string read_name(const toml::Table& table, std::string_view key) {
  std::string name = table.string(key);
  if (!wire::is_valid_name(name)) table.fail(key, concat("must be ", wire::kNameRule));
  return name;
}

}  // namespace pssp::config
