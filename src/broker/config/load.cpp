#include "broker/config/load.h"

#include <sched.h>

#include <algorithm>

#include "broker/config/bounds.h"
#include "broker/config/groups.h"
#include "broker/config/listeners.h"
#include "broker/config/rate_limits.h"
#include "broker/config/retention.h"
#include "broker/config/services.h"
#include "common/base/text.h"
#include "common/toml/table.h"
#include "common/wire/topic.h"

namespace pssp::config {
namespace {

constexpr uint32_t kLeastDefaultTopicsPerDevice = 1000;
constexpr int64_t kMaxThreads = 64;
constexpr int64_t kMaxPayloadBytes = 64 * kMiB;
// One being received, one being stored, and some on their way out.
constexpr uint64_t kPayloadsInMemory = 4;

Storage read_storage(const toml::Table& table) {
  table.allow_only({"sqlite_path", "backup_directory"});
  Storage storage{.sqlite_path = table.path("sqlite_path")};
  // SQLite gives these a meaning of their own, under which nothing would be durable or locked.
  if (const std::string text = table.string("sqlite_path"); text == ":memory:" || text.starts_with("file:")) {
    table.fail("sqlite_path", "must be the plain path of a file, such as \"pssp.db\"");
  }
  if (table.has("backup_directory")) storage.backup_directory = table.path("backup_directory");
  return storage;
}

Backups read_backups(const toml::Table& table, const Storage& storage) {
  table.allow_only({"interval_seconds", "keep"});
  Backups backups;
  table.read("interval_seconds", backups.interval, 1, 366 * kDaySeconds);
  table.read("keep", backups.keep, 1, 10'000);
  if (table.has("keep") && !table.has("interval_seconds")) {
    table.fail("keep", "needs interval_seconds, since only scheduled backups are pruned; add that");
  }
  if (table.has("interval_seconds") && storage.backup_directory.empty()) {
    table.fail("interval_seconds", "needs storage.backup_directory; set that, or remove this");
  }
  return backups;
}

Runtime read_runtime(const toml::Table& table) {
  table.allow_only({"cores", "network_threads", "hash_workers", "persistence_core", "control_core",
                    "busy_poll_microseconds", "io"});
  Runtime runtime;
  for (const int64_t cpu : table.integers("cores", 0, CPU_SETSIZE - 1)) {
    if (std::count(runtime.cores.begin(), runtime.cores.end(), cpu) != 0) {
      table.fail_entry("cores", runtime.cores.size(), "is repeated; list each CPU once");
    }
    runtime.cores.push_back(cpu);
  }
  if (runtime.cores.size() > kMaxThreads)
    table.fail("cores", concat("may list at most ", kMaxThreads, " CPUs"));
  table.read("network_threads", runtime.network_threads, 1, kMaxThreads);
  if (!runtime.cores.empty() && runtime.network_threads != 0) {
    table.fail("network_threads", "is set as well as cores; keep cores to pin the threads, or this not to");
  }
  table.read("hash_workers", runtime.hash_workers, 1, kMaxThreads);
  runtime.persistence_core = table.integer("persistence_core", 0, CPU_SETSIZE - 1);
  runtime.control_core = table.integer("control_core", 0, CPU_SETSIZE - 1);
  table.read("busy_poll_microseconds", runtime.busy_poll, 0, 1'000'000);
  table.read("io", runtime.io, {"auto", "io_uring", "epoll"});
  return runtime;
}

Limits read_limits(const toml::Table& table) {
  table.allow_only({"max_payload_bytes", "max_unacked_publishes", "max_unacked_bytes", "max_connections",
                    "max_pending_logins", "login_timeout_seconds", "connections_per_address",
                    "connections_per_principal", "subscriptions_per_principal", "cursors_per_principal",
                    "sessions_per_principal", "max_topics", "max_topics_per_device", "memory_budget_bytes"});
  Limits limits;
  table.read_size("max_payload_bytes", limits.max_payload_bytes, 1, kMaxPayloadBytes);
  table.read("max_unacked_publishes", limits.max_unacked_publishes, 1, 1'000'000);
  limits.max_unacked_bytes = std::max<uint64_t>(limits.max_unacked_bytes, limits.max_payload_bytes);
  table.read_size("max_unacked_bytes", limits.max_unacked_bytes, kKiB, 1024 * kMiB);
  table.read("max_connections", limits.max_connections, 1, 10'000'000);
  table.read("max_pending_logins", limits.max_pending_logins, 1, 1'000'000);
  table.read("login_timeout_seconds", limits.login_timeout, 1, 3600);
  table.read("connections_per_address", limits.connections_per_address, 0, 10'000'000);
  table.read("connections_per_principal", limits.connections_per_principal, 1, 10'000'000);
  table.read("subscriptions_per_principal", limits.subscriptions_per_principal, 1, 10'000'000);
  table.read("cursors_per_principal", limits.cursors_per_principal, 1, 10'000'000);
  table.read("sessions_per_principal", limits.sessions_per_principal, 1, 10'000'000);
  table.read("max_topics", limits.max_topics, 1, kMaxCount);
  limits.max_topics_per_device = std::max(limits.max_topics / 10, kLeastDefaultTopicsPerDevice);
  table.read("max_topics_per_device", limits.max_topics_per_device, 1, kMaxCount);
  table.read_size("memory_budget_bytes", limits.memory_budget_bytes, kMiB, kMaxBytes);
  if (const uint64_t least = kPayloadsInMemory * limits.max_payload_bytes;
      limits.memory_budget_bytes < least) {
    table.fail("memory_budget_bytes",
               concat("must hold ", kPayloadsInMemory, " of the largest payloads; raise it to ", least,
                      ", or lower max_payload_bytes"));
  }
  return limits;
}

Passwords read_passwords(const toml::Table& table) {
  table.allow_only({"chosen_memory_kib", "chosen_passes", "generated_memory_kib", "generated_passes"});
  constexpr int64_t kMinKib = 8;  // Argon2's own minimum.
  constexpr int64_t kMaxKib = 1024 * kKiB;
  Passwords passwords;
  table.read("chosen_memory_kib", passwords.chosen.memory_kib, kMinKib, kMaxKib);
  table.read("chosen_passes", passwords.chosen.passes, 1, 100);
  table.read("generated_memory_kib", passwords.generated.memory_kib, kMinKib, kMaxKib);
  table.read("generated_passes", passwords.generated.passes, 1, 100);
  return passwords;
}

Push read_push(const toml::Table& table) {
  table.allow_only(
      {"enabled", "broker_id", "grace_milliseconds", "claim_seconds", "retry_milliseconds", "max_attempts"});
  Push push{.enabled = table.boolean_or("enabled", false)};
  if (push.enabled || table.has("broker_id")) {
    push.broker_id = table.string("broker_id");
    if (!wire::is_valid_name(push.broker_id)) table.fail("broker_id", concat("must be ", wire::kNameRule));
  }
  table.read("grace_milliseconds", push.grace, 0, 600'000);
  auto claim = std::chrono::floor<Seconds>(push.claim);
  table.read("claim_seconds", claim, 1, 3600);
  push.claim = claim;
  table.read("retry_milliseconds", push.retry, 1, 600'000);
  table.read("max_attempts", push.max_attempts, 1, 1000);
  return push;
}

}  // namespace

Loaded load(const std::string& path) {
  const toml::TomlDocument document(path);
  const toml::Table root(document);
  root.allow_only({"listeners", "storage", "runtime", "retention", "limits", "rate_limits", "passwords",
                   "groups", "management", "metrics", "presence", "push", "mqtt", "backups", "log"});
  Loaded loaded;
  Config& config = loaded.config;

  ListenerReader listeners(path, loaded.warnings);
  for (const toml::Table& table : root.tables("listeners"))
    config.listeners.push_back(listeners.read_data(table));
  if (config.listeners.empty()) {
    root.fail("listeners",
              "at least one [[listeners]] table is required; `pssp-broker init DIR` writes an example");
  }
  if (root.has("management")) config.management = listeners.read_management(root.table("management"));
  const toml::Table metrics = root.table("metrics");
  metrics.allow_only({"bind"});
  if (metrics.has("bind")) config.metrics_bind = listeners.read_bind(metrics);

  config.storage = read_storage(root.table("storage"));
  config.backups = read_backups(root.table("backups"), config.storage);
  config.runtime = read_runtime(root.table("runtime"));
  config.limits = read_limits(root.table("limits"));
  config.retention = read_retention(root.table("retention"), config.limits, loaded.warnings);
  config.rate_limits = read_rate_limits(root, loaded.warnings);
  config.passwords = read_passwords(root.table("passwords"));
  config.groups = read_groups(root);
  config.push = read_push(root.table("push"));

  const toml::Table mqtt = root.table("mqtt");
  mqtt.allow_only({"max_inflight", "max_inflight_in_group"});
  mqtt.read("max_inflight_in_group", config.mqtt.max_inflight_in_group, 1, UINT16_MAX);
  mqtt.read("max_inflight", config.mqtt.max_inflight, 1, UINT16_MAX);

  const toml::Table presence = root.table("presence");
  presence.allow_only({"kinds"});
  config.presence_kinds = read_kinds(presence, "kinds");

  const toml::Table logging = root.table("log");
  logging.allow_only({"level", "format"});
  logging.read("level", config.log_level, {"debug", "info", "warning", "error"});
  logging.read("format", config.log_format, {"text", "json"});
  return loaded;
}

}  // namespace pssp::config
