#include "broker/config/groups.h"

#include <set>

#include "broker/config/bounds.h"
#include "broker/config/services.h"
#include "common/base/spelling.h"
#include "common/base/text.h"

namespace pssp::config {
namespace {

constexpr int64_t kMaxInflightPerTopic = 1024;
// Looking for what was meant compares each name with every other.
constexpr size_t kMaxGroupWarnings = 16;

std::set<std::string> groups_of_services(const Config& config) {
  std::set<std::string> names;
  if (!config.management) return names;
  for (const Service& service : config.management->allowed_services)
    names.insert(service.allowed_share_groups.begin(), service.allowed_share_groups.end());
  return names;
}

}  // namespace

std::vector<Group> read_groups(const toml::Table& root) {
  std::vector<Group> groups;
  std::set<std::string> seen;
  for (const toml::Table& table : root.tables("groups")) {
    table.allow_only({"name", "dispatch", "max_inflight_per_topic", "ack_timeout_seconds",
                      "max_processing_seconds", "max_attempts"});
    Group& group = groups.emplace_back();
    group.name = read_name(table, "name");
    if (!seen.insert(group.name).second) table.fail("name", "is repeated; keep one entry for each group");
    table.read("dispatch", group.dispatch, {"round_robin", "by_topic"});
    table.read("max_inflight_per_topic", group.max_inflight_per_topic, 1, kMaxInflightPerTopic);
    if (table.has("max_inflight_per_topic") && group.dispatch != Dispatch::by_topic) {
      table.fail("max_inflight_per_topic", R"(needs dispatch = "by_topic"; set that, or remove this)");
    }
    table.read("ack_timeout_seconds", group.ack_timeout, 1, kDaySeconds);
    group.max_processing = std::max(group.max_processing, group.ack_timeout);
    table.read("max_processing_seconds", group.max_processing, 1, 30 * kDaySeconds);
    if (group.max_processing < group.ack_timeout) {
      table.fail("max_processing_seconds",
                 concat("must be at least ack_timeout_seconds, which is ", group.ack_timeout.count()));
    }
    table.read("max_attempts", group.max_attempts, 0, UINT16_MAX);
  }
  return groups;
}

std::vector<std::string> warn_of_unused_groups(
    const Config& config, const std::function<std::vector<std::string>()>& granted_groups) {
  std::set<std::string> used = groups_of_services(config);
  const auto is_used = [&used](const Group& group) { return used.contains(group.name); };
  if (std::all_of(config.groups.begin(), config.groups.end(), is_used)) return {};
  for (std::string& name : granted_groups()) used.insert(std::move(name));

  const std::vector<std::string_view> known(used.begin(), used.end());
  std::vector<std::string> warnings;
  for (const Group& group : config.groups) {
    if (is_used(group) || warnings.size() == kMaxGroupWarnings) continue;
    const std::optional<std::string_view> meant = likely_meant(group.name, known);
    warnings.push_back(concat("groups.name: no grant or service names the group ", group.name,
                              ", so its entry has no effect",
                              meant ? concat("; did you mean ", *meant, '?') : ""));
  }
  return warnings;
}

}  // namespace pssp::config
