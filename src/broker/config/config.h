#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "broker/auth/principal.h"
#include "common/base/address.h"
#include "common/base/bytes.h"
#include "common/base/log.h"
#include "common/wire/topic.h"

// The broker's settings, checked and with their paths resolved (docs/configuration.md). Threads share them as
// an immutable snapshot, and a reload makes a new one.
namespace pssp::config {

using Seconds = std::chrono::seconds;
using Key = std::array<uint8_t, 32>;

enum class Security : uint8_t { aes_only, tls, plaintext };

// As the configuration and profiles spell it.
constexpr std::string_view to_string(Security security) {
  constexpr std::array<std::string_view, 3> kNames = {"aes-only", "tls", "plaintext"};
  return kNames[static_cast<size_t>(security)];
}

enum class Protocol : uint8_t { pssp, mqtt, mqtt_websocket };

constexpr std::string_view to_string(Protocol protocol) {
  constexpr std::array<std::string_view, 3> kNames = {"pssp", "mqtt", "mqtt-websocket"};
  return kNames[static_cast<size_t>(protocol)];
}

struct Listener {
  Address bind;
  Address advertised_address;  // What goes into profiles.
  Security security = Security::aes_only;
  Key static_private_key{};
  std::optional<Key> next_static_private_key;  // Its public key is pinned in profiles ahead of a rotation.
  std::string certificate_file;
  std::string private_key_file;
  uint64_t certificate_expires_unix_seconds = 0;
  Protocol protocol = Protocol::pssp;  // Any other has `tls` or `plaintext`.

  bool operator==(const Listener&) const = default;
};

struct Storage {
  std::string sqlite_path;
  std::string backup_directory;  // Empty: backups are off.

  bool operator==(const Storage&) const = default;
};

struct Backups {
  Seconds interval{0};  // 0: only on request.
  uint32_t keep = 7;    // How many scheduled ones.
};

enum class IoBackend { automatic, io_uring, epoll };

struct Runtime {
  std::vector<int> cores;        // One pinned network thread on each.
  uint32_t network_threads = 0;  // Unpinned, instead of `cores`. With neither, the allowed CPUs decide.
  uint32_t hash_workers = 0;     // 0: the allowed CPUs decide.
  std::optional<int> persistence_core;
  std::optional<int> control_core;
  std::chrono::microseconds busy_poll{0};
  IoBackend io = IoBackend::automatic;

  bool operator==(const Runtime&) const = default;
};

enum class WhenFull { evict, refuse };

// One [[retention.rules]] entry.
struct RetentionRule {
  std::string filter;
  std::optional<Seconds> max_age;  // In place of Retention::max_age, whether it is shorter or longer.
  bool keep_last = false;          // Each QoS 1 message becomes its topic's retained value.

  bool operator==(const RetentionRule&) const = default;
};

inline constexpr size_t kMaxRetentionRules = 256;

struct Retention {
  uint64_t max_bytes = 10240 * kMiB;
  Seconds max_age = std::chrono::days(7);
  WhenFull when_full = WhenFull::evict;
  uint64_t carry_over_bytes = kMiB;  // For each cursor.
  Seconds unused_cursor = std::chrono::days(30);
  Seconds audit_max_age = std::chrono::days(365);
  uint64_t audit_max_rows = 1'000'000;
  std::vector<RetentionRule> rules;
  uint32_t dead_letters_per_group = 100'000;
  uint64_t dead_letter_max_bytes = 1024 * kMiB;  // Of all groups together.
  uint64_t retained_max_bytes = 64 * kMiB;       // Of all retained values together.

  // The first rule that matches, or null. It tries each in turn, so a hot path keeps the answer.
  const RetentionRule* rule_for(std::string_view topic) const {
    for (const RetentionRule& rule : rules) {
      if (wire::matches(rule.filter, topic)) return &rule;
    }
    return nullptr;
  }

  Seconds max_age_of(std::string_view topic) const {
    const RetentionRule* rule = rule_for(topic);
    return rule != nullptr ? rule->max_age.value_or(max_age) : max_age;
  }

  // No message is kept for longer.
  Seconds longest_age() const {
    Seconds longest = max_age;
    for (const RetentionRule& rule : rules) longest = std::max(longest, rule.max_age.value_or(max_age));
    return longest;
  }
};

struct Limits {
  uint32_t max_payload_bytes = kMiB;
  uint32_t max_unacked_publishes = 8192;
  uint64_t max_unacked_bytes = 8 * kMiB;
  uint32_t max_connections = 100'000;
  uint32_t max_pending_logins = 16'384;
  Seconds login_timeout{10};
  uint32_t connections_per_address = 0;  // 0: no limit.
  uint32_t connections_per_principal = 1024;
  uint32_t subscriptions_per_principal = 4096;
  uint32_t cursors_per_principal = 1024;
  uint32_t sessions_per_principal = 1024;  // Lasting MQTT sessions.
  uint32_t max_topics = 1'000'000;
  uint32_t max_topics_per_device = 100'000;  // How many of them one principal of kind device may create.
  uint64_t memory_budget_bytes = 1024 * kMiB;
};

struct Mqtt {
  uint32_t max_inflight = 1024;         // A session's window, unless its Receive Maximum is lower.
  uint32_t max_inflight_in_group = 16;  // The part of it that one subscription in a group may use.
};

// One [[rate_limits]] entry. Without a rate, it exempts the principals that it matches from later entries.
struct RateRule {
  std::vector<auth::Kind> kinds;                // Empty for every kind.
  std::vector<std::string> client_id_patterns;  // Empty for every client ID.
  std::optional<double> messages_per_second;
  std::optional<double> bytes_per_second;
  Seconds burst{1};

  bool operator==(const RateRule&) const = default;
};

struct HashCost {
  uint32_t memory_kib = 0;
  uint32_t passes = 0;
};

struct Passwords {
  HashCost chosen{19 * 1024, 2};
  HashCost generated{64, 1};
};

enum class Dispatch { round_robin, by_topic };

struct Group {
  std::string name;
  Dispatch dispatch = Dispatch::round_robin;
  Seconds ack_timeout{30};
  Seconds max_processing{3600};
  uint32_t max_attempts = 0;            // 0: no limit.
  uint32_t max_inflight_per_topic = 1;  // Above 1 only with Dispatch::by_topic.
};

namespace permission {
inline constexpr std::string_view kProvision = "principal.provision";
inline constexpr std::string_view kDelete = "principal.delete";
inline constexpr std::string_view kInspect = "broker.inspect";
inline constexpr std::string_view kOperate = "broker.operate";
inline constexpr std::string_view kErase = "message.erase";
inline constexpr std::string_view kPushDeliver = "push.deliver";
}  // namespace permission

// As a level of a service's topic pattern, it stands for what `*` matched in the client ID.
inline constexpr std::string_view kIdLevel = "{id}";

struct Service {
  std::string service_id;
  bool enabled = true;
  Key ed25519_public_key{};
  std::vector<std::string> permissions;
  std::vector<auth::Kind> principal_kinds;
  std::vector<std::string> client_id_patterns;
  std::vector<std::string> username_patterns;
  bool allows_broadcast = false;
  bool allows_shared = false;
  std::vector<std::string> allowed_share_groups;
  std::vector<std::string> publish_topic_patterns;
  std::vector<std::string> subscribe_topic_patterns;
  bool allows_narrowable = false;
};

struct Management {
  Address bind;
  Key static_private_key{};
  uint32_t max_request_bytes = 64 * kKiB;
  Seconds authentication_timeout{10};
  Seconds request_timeout{15};
  std::vector<Service> allowed_services;
};

struct Push {
  bool enabled = false;
  std::string broker_id;
  std::chrono::milliseconds grace{2000};
  std::chrono::milliseconds claim{30'000};
  std::chrono::milliseconds retry{2000};  // The first delay, which doubles.
  uint32_t max_attempts = 8;

  bool operator==(const Push&) const = default;
};

struct Config {
  std::vector<Listener> listeners;
  Storage storage;
  Backups backups;
  Runtime runtime;
  Retention retention;
  Limits limits;
  std::vector<RateRule> rate_limits;  // The first that matches a principal applies.
  Passwords passwords;
  std::vector<Group> groups;
  std::optional<Management> management;  // Absent when it is not enabled.
  std::optional<Address> metrics_bind;
  std::vector<auth::Kind> presence_kinds;
  Push push;
  Mqtt mqtt;
  log::Level log_level = log::Level::info;
  log::Format log_format = log::Format::text;

  // The group's entry, or the defaults.
  Group group(std::string_view name) const {
    for (const Group& entry : groups) {
      if (entry.name == name) return entry;
    }
    return {.name = std::string(name)};
  }
};

}  // namespace pssp::config
