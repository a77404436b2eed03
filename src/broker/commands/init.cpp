#include "broker/commands/init.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>
#include <vector>

#include "broker/config/keys.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::commands {
namespace {

constexpr std::string_view kConfigTemplate = R"(# PSSP Broker. docs/configuration.md describes every key, and
# `pssp-broker check-config --config FILE` checks this file. Relative paths start at its folder.
# Lines that are commented out show the default, or an example where there is none.

[[listeners]]
bind = "127.0.0.1:@PORT@"  # "0.0.0.0:@PORT@" serves other machines too.
# advertised_address = "broker.example.com:@PORT@"  # What profiles tell clients to connect to.
security = "aes-only"
static_private_key_file = "data.key"

# For MQTT clients and browsers. To serve other machines they need security = "tls": see docs/mqtt.md.
@MQTT@
@MQTT_WEBSOCKET@
[storage]
sqlite_path = @DATABASE@
backup_directory = @BACKUPS@

[backups]
# interval_seconds = "1d"  # Without it, the broker backs up only when it is asked to.
# keep = 7

[runtime]
# `pssp-broker doctor` prints this section to suit the machine.
# cores = [2, 3]
# io = "auto"

[retention]
# max_bytes = "10GiB"
# max_age_seconds = "7d"
# when_full = "evict"  # Or "refuse" new messages, instead of removing what a group is owed.

# The first rule that matches a topic gives it an age of its own.
# [[retention.rules]]
# filter = "/api/devices/+/heartbeat"
# max_age_seconds = "1h"
# keep_last = true  # Each topic's last message stays, as its retained value.

# A group without an entry has these defaults.
# [[groups]]
# name = "audio-workers"
# dispatch = "round_robin"  # Or "by_topic", which keeps each topic in order.
# ack_timeout_seconds = 30
# max_attempts = 0

[metrics]
# bind = "127.0.0.1:6691"  # Serves /metrics, /healthz and /readyz.

[log]
# level = "info"
# format = "text"

[management]
enabled = true
bind = "127.0.0.1:@MANAGEMENT_PORT@"
encryption_enabled = true
static_private_key_file = "management.key"

# The service that `pssp admin` acts as, given the variables in management.env. Its key is deployment.pem.
# Give each application an entry of its own, with only what it needs.
[[management.allowed_services]]
service_id = "local-deployment"
ed25519_public_key = "@SERVICE_KEY@"
permissions = ["principal.provision", "principal.delete", "message.erase", "broker.inspect", "broker.operate"]
principal_kinds = ["device", "worker", "service"]
client_id_patterns = ["*"]
username_patterns = ["*"]
allowed_delivery_modes = ["broadcast", "shared"]
allowed_share_groups = ["audio-workers", "workers"]
allow_narrowable_grants = true
# A * stands for one concrete level. A + allows a filter that has + at that level.
publish_topic_patterns = [
@PATTERNS@]
subscribe_topic_patterns = [
@PATTERNS@  "$dead/*", "$presence/*", "$presence/+", "$gap",
]
)";

constexpr std::string_view kTopicPatterns = R"(  "*", "*/*", "*/+", "*/*/*", "*/*/+", "*/+/*",
  "/api/devices/*/*", "/api/devices/*/*/*", "/api/devices/+/*", "/api/devices/+/*/*",
)";

using Replacements = std::vector<std::pair<std::string_view, std::string>>;

// One pass, so that a value that looks like a placeholder stays as it is.
std::string fill_in(std::string_view text, const Replacements& replacements) {
  std::string filled;
  while (!text.empty()) {
    const auto found = std::find_if(replacements.begin(), replacements.end(),
                                    [text](const auto& entry) { return text.starts_with(entry.first); });
    filled += found == replacements.end() ? text.substr(0, 1) : found->second;
    text.remove_prefix(found == replacements.end() ? 1 : found->first.size());
  }
  return filled;
}

// For a shell and for systemd's EnvironmentFile= alike.
std::string shell_word(const std::string& text) {
  const bool is_plain = std::all_of(text.begin(), text.end(), [](unsigned char character) {
    return std::isalnum(character) != 0 ||
           std::string_view("/._-+").find(character) != std::string_view::npos;
  });
  if (is_plain) return text;
  return concat('"', fill_in(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"$", "\\$"}, {"`", "\\`"}}), '"');
}

std::string mqtt_listener(std::string_view protocol, uint16_t port, uint16_t usual_port) {
  const std::string_view mark = port == 0 ? "# " : "";
  return concat(mark, "[[listeners]]\n", mark, "protocol = \"", protocol, "\"\n", mark,
                "bind = \"127.0.0.1:", port == 0 ? usual_port : port, "\"\n", mark,
                "security = \"plaintext\"\n");
}

void check_ports(const InitOptions& options) {
  if (options.port == options.management_port) throw Failure("--port and --management-port must differ");
  const std::array ports = {options.port, options.management_port, options.mqtt_port,
                            options.mqtt_websocket_port};
  for (const uint16_t port : {options.mqtt_port, options.mqtt_websocket_port}) {
    if (port != 0 && std::ranges::count(ports, port) > 1) {
      throw Failure(concat("port ", port, " is given twice, and each listener needs its own"));
    }
  }
}

// Returns its absolute path. A folder that exists keeps its mode.
std::string make_private_directory(const std::string& path) {
  if (path.empty() || !is_valid_utf8(path) || has_control_character(path)) {
    throw Failure("a folder's name must be UTF-8, not empty and without control characters");
  }
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    std::filesystem::create_directories(path, error);
    if (!error) std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);
    if (error) throw_system_failure(concat("cannot create the folder ", printable(path)), error.value());
  }
  return std::filesystem::canonical(path);
}

}  // namespace

void init(const InitOptions& options) {
  check_ports(options);
  const std::string directory = make_private_directory(options.directory);
  const std::string data_prefix =
      options.data_directory.empty() ? "" : make_private_directory(options.data_directory) + '/';
  const crypto::Key data_key = crypto::random_key();
  const crypto::Key management_key = crypto::random_key();
  const crypto::Key service_key = crypto::random_key();

  // A JSON string is a TOML string too.
  const Replacements settings = {
      {"@PORT@", concat(options.port)},
      {"@MANAGEMENT_PORT@", concat(options.management_port)},
      {"@MQTT@", mqtt_listener("mqtt", options.mqtt_port, 1883)},
      {"@MQTT_WEBSOCKET@", mqtt_listener("mqtt-websocket", options.mqtt_websocket_port, 8083)},
      {"@DATABASE@", json::Value(data_prefix + "pssp.db").dump()},
      {"@BACKUPS@", json::Value(data_prefix + "backups").dump()},
      {"@SERVICE_KEY@", crypto::key_to_text(crypto::public_key(crypto::KeyType::ed25519, service_key))},
      {"@PATTERNS@", std::string(kTopicPatterns)},
  };
  const std::vector<std::string> environment = {
      "PSSP_MANAGEMENT_HOST=127.0.0.1",
      concat("PSSP_MANAGEMENT_PORT=", options.management_port),
      "PSSP_MANAGEMENT_SERVICE_ID=local-deployment",
      "PSSP_MANAGEMENT_PRIVATE_KEY_FILE=" + shell_word(directory + "/deployment.pem"),
      "PSSP_MANAGEMENT_BROKER_PUBLIC_KEY=" + config::pin_of(management_key),
  };
  // The configuration comes last: once it exists, so does all that it names.
  const std::vector<std::pair<std::string, std::string>> files = {
      {directory + "/data.key", crypto::key_to_text(data_key) + '\n'},
      {directory + "/management.key", crypto::key_to_text(management_key) + '\n'},
      {directory + "/deployment.pem", crypto::private_key_to_pem(crypto::KeyType::ed25519, service_key)},
      {directory + "/management.env", console::join(environment, "\n") + '\n'},
      {directory + "/pssp.toml", fill_in(kConfigTemplate, settings)},
  };
  for (const auto& [path, contents] : files) {
    if (!path_exists(path)) continue;
    throw Failure(
        concat(printable(path), " already exists, and init overwrites nothing; choose another folder"));
  }
  make_private_directory(resolve_beside(files.back().first, data_prefix + "backups"));
  for (const auto& [path, contents] : files) write_private_file(path, contents);

  console::print(concat("Wrote pssp.toml, its keys and management.env in ", directory));
  console::print(concat("Clients pin the public key ", config::pin_of(data_key)));
  console::print(concat("Next: pssp-broker setup --config ", shell_word(directory + "/pssp.toml")));
}

}  // namespace pssp::commands
