#include "broker/config/load.h"

#include <sched.h>

#include <algorithm>
#include <set>

#include "broker/config/keys.h"
#include "broker/config/rate_limits.h"
#include "broker/config/services.h"
#include "common/base/text.h"
#include "common/toml/table.h"
#include "common/wire/topic.h"

namespace pssp::config {
namespace {

constexpr int64_t kDaySeconds = 86'400;
constexpr int64_t kCenturySeconds = 36'500 * kDaySeconds;
constexpr int64_t kMaxBytes = int64_t{1} << 50;
constexpr int64_t kMaxCount = 1'000'000'000;
constexpr uint32_t kLeastDefaultTopicsPerDevice = 1000;
constexpr int64_t kMaxInflightPerTopic = 1024;
constexpr int64_t kMaxThreads = 64;
constexpr int64_t kMaxPayloadBytes = 64 * kMiB;
// One being received, one being stored, and some on their way out.
constexpr uint64_t kPayloadsInMemory = 4;
constexpr uint64_t kPayloadsInLog = 2;

// Reads what is bound, and refuses an address or a key that two listeners may not share.
class ListenerReader {
 public:
  ListenerReader(const std::string& path, std::vector<std::string>& warnings)
      : keys_(path, warnings), warnings_(warnings) {}

  Listener read_data(const toml::Table& table) {
    table.allow_only({"bind", "security", "advertised_address", "static_private_key",
                      "static_private_key_file", "next_static_private_key", "next_static_private_key_file",
                      "certificate_file", "private_key_file", "allow_remote_plaintext"});
    Listener listener{.bind = read_bind(table)};
    listener.advertised_address = read_advertised_address(table, listener.bind);
    table.read("security", listener.security, {"aes-only", "tls", "plaintext"});
    if (listener.security == Security::aes_only) {
      read_static_keys(table, listener);
    } else {
      refuse_keys_of(table, "aes-only",
                     {"static_private_key", "static_private_key_file", "next_static_private_key",
                      "next_static_private_key_file"});
    }
    if (listener.security == Security::tls) {
      keys_.read_certificate(table, listener);
    } else {
      refuse_keys_of(table, "tls", {"certificate_file", "private_key_file"});
    }
    const bool allows_remote = table.boolean_or("allow_remote_plaintext", false);
    if (listener.security == Security::plaintext && !allows_remote && !is_loopback(listener.bind)) {
      table.fail("bind",
                 "is not loopback, and plaintext would expose passwords; bind 127.0.0.1, use \"aes-only\" "
                 "or \"tls\", or set allow_remote_plaintext = true");
    }
    return listener;
  }

  // After every data listener.
  std::optional<Management> read_management(const toml::Table& table) {
    table.allow_only({"enabled", "bind", "encryption_enabled", "static_private_key",
                      "static_private_key_file", "max_request_bytes", "authentication_timeout_seconds",
                      "request_timeout_seconds", "allowed_services"});
    if (!table.boolean_or("encryption_enabled", true)) {
      table.fail("encryption_enabled", "must be true: the management plane is always encrypted");
    }
    if (!table.boolean_or("enabled", true)) return std::nullopt;
    Management management{.bind = read_bind(table)};
    management.static_private_key = keys_.private_key(table, "static_private_key");
    for (const Key& data_key : data_keys_) {
      if (pin_of(data_key) != pin_of(management.static_private_key)) continue;
      table.fail(
          spelling_of(table, "static_private_key"),
          "is the same as a data listener's key, and the two planes must use different keys; make another "
          "with `pssp-broker generate-aes-only-private-key`");
    }
    table.read("max_request_bytes", management.max_request_bytes, 256, 16 * kMiB);
    table.read("authentication_timeout_seconds", management.authentication_timeout, 1, 3600);
    table.read("request_timeout_seconds", management.request_timeout, 1, 3600);
    management.allowed_services = read_services(table, warnings_);
    return management;
  }

  Address read_bind(const toml::Table& table) {
    Address address = table.address("bind");
    std::string numeric;
    try {
      numeric = resolve(address).front().numeric().to_string();
    } catch (const Failure& failure) {
      table.fail("bind", concat(failure.what(), "; use an address or a name of this machine"));
    }
    if (address.port != 0 && !bound_.insert(numeric).second) {
      table.fail("bind", "is the address of another listener; give each its own port");
    }
    return address;
  }

 private:
  static bool is_loopback(const Address& address) {
    const std::vector<SocketAddress> resolved = resolve(address);
    return std::all_of(resolved.begin(), resolved.end(), [](const auto& one) { return one.is_loopback(); });
  }

  static Address read_advertised_address(const toml::Table& table, const Address& bind) {
    if (table.has("advertised_address")) return table.address("advertised_address");
    if (bind.host == "0.0.0.0") return {"127.0.0.1", bind.port};
    if (bind.host == "::") return {"::1", bind.port};
    return bind;
  }

  static void refuse_keys_of(const toml::Table& table, std::string_view security, toml::Names keys) {
    for (const std::string_view key : keys) {
      if (table.has(key))
        table.fail(key, concat("needs security = \"", security, "\"; set that, or remove this"));
    }
  }

  static std::string spelling_of(const toml::Table& table, std::string_view key) {
    return concat(key, table.has(key) ? "" : "_file");
  }

  void read_static_keys(const toml::Table& table, Listener& listener) {
    // Without a key, certificate settings are the better clue to what was meant.
    refuse_keys_of(table, "tls", {"certificate_file", "private_key_file"});
    listener.static_private_key = keys_.private_key(table, "static_private_key");
    data_keys_.push_back(listener.static_private_key);
    listener.next_static_private_key = keys_.optional_private_key(table, "next_static_private_key");
    if (!listener.next_static_private_key) return;
    if (pin_of(*listener.next_static_private_key) == pin_of(listener.static_private_key)) {
      table.fail(spelling_of(table, "next_static_private_key"),
                 "is the current key; make a new one, or remove this");
    }
    data_keys_.push_back(*listener.next_static_private_key);
  }

  KeyReader keys_;
  std::vector<std::string>& warnings_;
  std::vector<Key> data_keys_;
  std::set<std::string> bound_;
};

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
                    "max_topics", "max_topics_per_device", "memory_budget_bytes"});
  Limits limits;
  table.read("max_payload_bytes", limits.max_payload_bytes, 1, kMaxPayloadBytes);
  table.read("max_unacked_publishes", limits.max_unacked_publishes, 1, 1'000'000);
  limits.max_unacked_bytes = std::max<uint64_t>(limits.max_unacked_bytes, limits.max_payload_bytes);
  table.read("max_unacked_bytes", limits.max_unacked_bytes, kKiB, 1024 * kMiB);
  table.read("max_connections", limits.max_connections, 1, 10'000'000);
  table.read("max_pending_logins", limits.max_pending_logins, 1, 1'000'000);
  table.read("login_timeout_seconds", limits.login_timeout, 1, 3600);
  table.read("connections_per_address", limits.connections_per_address, 0, 10'000'000);
  table.read("connections_per_principal", limits.connections_per_principal, 1, 10'000'000);
  table.read("subscriptions_per_principal", limits.subscriptions_per_principal, 1, 10'000'000);
  table.read("cursors_per_principal", limits.cursors_per_principal, 1, 10'000'000);
  table.read("max_topics", limits.max_topics, 1, kMaxCount);
  limits.max_topics_per_device = std::max(limits.max_topics / 10, kLeastDefaultTopicsPerDevice);
  table.read("max_topics_per_device", limits.max_topics_per_device, 1, kMaxCount);
  table.read("memory_budget_bytes", limits.memory_budget_bytes, kMiB, kMaxBytes);
  if (const uint64_t least = kPayloadsInMemory * limits.max_payload_bytes;
      limits.memory_budget_bytes < least) {
    table.fail("memory_budget_bytes",
               concat("must hold ", kPayloadsInMemory, " of the largest payloads; raise it to ", least,
                      ", or lower max_payload_bytes"));
  }
  return limits;
}

Retention read_retention(const toml::Table& table, const Limits& limits) {
  table.allow_only({"max_bytes", "max_age_seconds", "when_full", "carry_over_bytes", "unused_cursor_seconds",
                    "audit_max_age_seconds", "audit_max_rows"});
  Retention retention;
  table.read("max_bytes", retention.max_bytes, 16 * kMiB, kMaxBytes);
  if (const uint64_t least = kPayloadsInLog * limits.max_payload_bytes; retention.max_bytes < least) {
    table.fail("max_bytes", concat("must hold ", kPayloadsInLog, " of the largest payloads; raise it to ",
                                   least, ", or lower limits.max_payload_bytes"));
  }
  table.read("max_age_seconds", retention.max_age, 1, kCenturySeconds);
  table.read("when_full", retention.when_full, {"evict", "refuse"});
  table.read("carry_over_bytes", retention.carry_over_bytes, 0, 1024 * kMiB);
  table.read("unused_cursor_seconds", retention.unused_cursor, 1, kCenturySeconds);
  table.read("audit_max_age_seconds", retention.audit_max_age, 1, kCenturySeconds);
  table.read("audit_max_rows", retention.audit_max_rows, 1, kMaxCount);
  return retention;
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

Push read_push(const toml::Table& table) {
  table.allow_only(
      {"enabled", "broker_id", "grace_milliseconds", "claim_seconds", "retry_milliseconds", "max_attempts"});
  Push push{.enabled = table.boolean_or("enabled", false)};
  if (push.enabled || table.has("broker_id")) {
    push.broker_id = table.string("broker_id");
    if (!wire::is_valid_name(push.broker_id)) table.fail("broker_id", concat("must be ", wire::kNameRule));
  }
  table.read("grace_milliseconds", push.grace, 0, 600'000);
  if (const auto seconds = table.integer("claim_seconds", 1, 3600)) push.claim = Seconds(*seconds);
  table.read("retry_milliseconds", push.retry, 1, 600'000);
  table.read("max_attempts", push.max_attempts, 1, 1000);
  return push;
}

}  // namespace

Loaded load(const std::string& path) {
  const toml::TomlDocument document(path);
  const toml::Table root(document);
  root.allow_only({"listeners", "storage", "runtime", "retention", "limits", "rate_limits", "passwords",
                   "groups", "management", "metrics", "presence", "push", "log"});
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
  config.runtime = read_runtime(root.table("runtime"));
  config.limits = read_limits(root.table("limits"));
  config.retention = read_retention(root.table("retention"), config.limits);
  config.rate_limits = read_rate_limits(root, loaded.warnings);
  config.passwords = read_passwords(root.table("passwords"));
  config.groups = read_groups(root);
  config.push = read_push(root.table("push"));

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
