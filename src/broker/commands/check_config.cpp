#include "broker/commands/check_config.h"

#include <array>
#include <charconv>

#include "broker/commands/input.h"
#include "broker/config/cpus.h"
#include "broker/config/groups.h"
#include "broker/config/keys.h"
#include "broker/persistence/recovery/source.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/console/console.h"
#include "common/io/event_loop.h"

namespace pssp::commands {
namespace {

using config::pin_of;

std::string describe_listener(const config::Listener& listener) {
  std::string text = concat(listener.bind.to_string(), ", ", config::to_string(listener.security));
  if (listener.protocol != config::Protocol::pssp) text += concat(", ", config::to_string(listener.protocol));
  if (listener.security == config::Security::aes_only) text += ", pin " + pin_of(listener.static_private_key);
  if (listener.next_static_private_key) text += ", next pin " + pin_of(*listener.next_static_private_key);
  return text;
}

std::string describe_threads(const config::ThreadPlan& plan) {
  std::vector<int> pins;
  for (const std::optional<int>& core : plan.network_cores) {
    if (core) pins.push_back(*core);
  }
  return concat(plan.network_cores.size(), " network (",
                pins.empty() ? "unpinned" : "on CPU " + config::format_cpu_list(pins), "), ",
                plan.hash_workers, " hashing");
}

std::string describe_rate(double per_second, std::string_view unit) {
  std::array<char, 64> text{};
  char* end = std::to_chars(text.begin(), text.end(), per_second, std::chars_format::fixed).ptr;
  return concat(std::string_view(text.begin(), end), ' ', unit, "/s, ");
}

std::string describe_rate_rule(const config::RateRule& rule) {
  std::vector<std::string> kinds;
  kinds.reserve(rule.kinds.size());
  for (const auth::Kind kind : rule.kinds) kinds.emplace_back(auth::to_string(kind));
  std::string text = kinds.empty() ? "any principal" : console::join(kinds, " or ");
  if (!rule.client_id_patterns.empty())
    text += " named " + printable(console::join(rule.client_id_patterns, " or "));
  if (!rule.messages_per_second && !rule.bytes_per_second) return text + ": no limit";
  text += ": ";
  if (rule.messages_per_second) text += describe_rate(*rule.messages_per_second, "messages");
  if (rule.bytes_per_second) text += describe_rate(*rule.bytes_per_second, "bytes");
  return concat(text, "burst ", rule.burst.count(), " s");
}

std::string describe_retention_rule(const config::RetentionRule& rule, const config::Retention& retention) {
  return concat(printable(rule.filter), ": ", format_exact_duration(rule.max_age.value_or(retention.max_age)),
                rule.keep_last ? ", and the last value" : "");
}

std::string describe_backups(const config::Config& config) {
  if (config.storage.backup_directory.empty()) return "off";
  const std::string folder = printable(config.storage.backup_directory);
  if (config.backups.interval.count() == 0) return folder + ", only on request";
  return concat(folder, ", every ", format_exact_duration(config.backups.interval), ", keeping ",
                config.backups.keep);
}

// A running broker keeps its database to itself, and then makes this check at the reload.
void remark_on_groups(const config::Config& config) {
  bool are_grants_known = true;
  const auto read_granted_groups = [&] {
    std::vector<std::string> groups;
    if (!path_exists(config.storage.sqlite_path)) return groups;
    try {
      are_grants_known =
          recovery::Source(config.storage.sqlite_path)
              .read("SELECT DISTINCT share_group FROM grants WHERE share_group <> ''",
                    [&](const recovery::Statement& row) { groups.emplace_back(row.bytes(0)); });
    } catch (const Failure&) {
      are_grants_known = false;
    }
    return groups;
  };
  for (const std::string& warning : config::warn_of_unused_groups(config, read_granted_groups)) {
    console::remark(concat(
        "pssp-broker: warning: ", warning,
        are_grants_known ? "" : " (the database is in use or unreadable, so its grants were not seen)"));
  }
}

}  // namespace

void check_config(const std::string& config_path) {
  const config::Config config = load_config(config_path);
  config::ThreadPlan plan;
  try {
    plan = config::plan_threads(config.runtime);
  } catch (const Failure& failure) {
    throw Failure(concat(printable(config_path), ": ", failure.what()));
  }
  if (config.runtime.io == config::IoBackend::io_uring) {
    if (const auto obstacle = io::why_io_uring_is_unusable()) {
      throw Failure(concat(printable(config_path), ": runtime.io: ", *obstacle));
    }
  }
  remark_on_groups(config);
  console::print(concat(printable(config_path), " is valid"));
  for (const config::Listener& listener : config.listeners)
    console::print("listener    " + describe_listener(listener));
  if (const auto& management = config.management) {
    console::print(concat("management  ", management->bind.to_string(), ", pin ",
                          pin_of(management->static_private_key),
                          ", services: ", management->allowed_services.size()));
  }
  if (config.metrics_bind) console::print("metrics     " + config.metrics_bind->to_string());
  for (const config::RateRule& rule : config.rate_limits)
    console::print("rate limit  " + describe_rate_rule(rule));
  for (const config::RetentionRule& rule : config.retention.rules)
    console::print("retention   " + describe_retention_rule(rule, config.retention));
  console::print("database    " + printable(config.storage.sqlite_path));
  console::print("backups     " + describe_backups(config));
  console::print("threads     " + describe_threads(plan));
}

}  // namespace pssp::commands
