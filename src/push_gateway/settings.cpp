#include "push_gateway/settings.h"

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "common/crypto/keys.h"
#include "common/crypto/tls.h"
#include "common/toml/table.h"
#include "common/wire/topic.h"
#include "push_gateway/digest.h"
#include "push_gateway/p256.h"
#include "push_gateway/postgres.h"

namespace pssp::push_gateway {
namespace {

using toml::Table;

constexpr int64_t kYearSeconds = 366 * 86400;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// The value is not shown: it may be a secret that was pasted where its path belongs.
std::string existing_path(const Table& table, std::string_view key) {
  std::string path = table.path(key);
  if (!path_exists(path)) table.fail(key, "must be the path of a file that exists");
  return path;
}

// Puts the place in the configuration before the message of whatever `read` throws.
auto read_at(const Table& table, std::string_view key, const auto& read) {
  try {
    return read();
  } catch (const Failure& failure) {
    table.fail(key, failure.what());
  }
}

std::string read_named_file(const Table& table, std::string_view key) {
  const std::string path = existing_path(table, key);
  return read_at(table, key, [&] { return read_file(path, kMiB); });
}

std::string read_secret_file(const Table& table, std::string_view key) {
  std::string contents = read_named_file(table, key);
  if (contents.starts_with(kByteOrderMark)) contents.erase(0, kByteOrderMark.size());
  if (is_readable_by_others(table.path(key))) {
    log::warning(table.describe(key, "other users can read this file; run chmod 600 on it"));
  }
  return contents;
}

std::string read_name(const Table& table, std::string_view key) {
  std::string name = table.string(key);
  if (!wire::is_valid_name(name)) table.fail(key, concat("must be ", wire::kNameRule));
  return name;
}

std::string read_apple_id(const Table& table, std::string_view key) {
  std::string id = table.string(key);
  if (!crypto::is_url_safe(id, 10, 10)) table.fail(key, "must be the 10 characters that Apple issued");
  return id;
}

std::string read_origin(const Table& table, std::string_view key) {
  constexpr std::string_view kScheme = "https://";
  std::string url = table.string(key);
  const auto is_host_character = [](unsigned char each) {
    return std::isalnum(each) != 0 || std::string_view(".-:[]").find(each) != std::string_view::npos;
  };
  if (!url.starts_with(kScheme) || url == kScheme ||
      !std::all_of(url.begin() + kScheme.size(), url.end(), is_host_character)) {
    table.fail(key, "must be https://HOST or https://HOST:PORT, with nothing after it");
  }
  return url;
}

HttpOptions read_api(const Table& table) {
  table.allow_only(
      {"bind", "audience", "certificate_file", "private_key_file", "threads", "max_connections"});
  HttpOptions api{.bind = table.address("bind"), .handler_threads = 4, .max_body_bytes = kMaxEnrolmentBytes};
  table.read("threads", api.handler_threads, 1, 64);
  table.read("max_connections", api.max_connections, 1, 1'000'000);
  if (table.has("certificate_file") || table.has("private_key_file")) {
    api.certificate_file = existing_path(table, "certificate_file");
    api.private_key_file = existing_path(table, "private_key_file");
    read_secret_file(table, "private_key_file");
    read_at(table, "certificate_file",
            [&] { return crypto::TlsContext::server(api.certificate_file, api.private_key_file); });
  } else if (!read_at(table, "bind", [&] { return resolve(api.bind); }).front().is_loopback()) {
    table.fail("certificate_file",
               "is required unless bind is a loopback address, behind a proxy that ends TLS");
  }
  return api;
}

std::string read_database_url(const Table& table) {
  table.allow_only({"url", "url_file"});
  const bool is_in_file = table.has("url_file");
  if (is_in_file && table.has("url")) table.fail("url_file", "is set as well as url; keep one");
  std::string url(trim(is_in_file ? read_secret_file(table, "url_file") : table.string("url")));
  if (!is_valid_database_url(url)) {
    table.fail(is_in_file ? "url_file" : "url", "must give a libpq connection string or postgresql:// URL");
  }
  return url;
}

Keyring read_keyring(const Table& table, std::string_view key) {
  const std::string text = read_secret_file(table, key);
  return Keyring::parse(text, table.path(key));
}

GatewayLimits read_gateway_limits(const Table& table) {
  table.allow_only({"installation_lifetime_seconds", "delegation_lifetime_seconds",
                    "challenge_lifetime_seconds", "challenges_per_minute", "wakes_per_window",
                    "wake_window_seconds"});
  GatewayLimits limits;
  table.read("installation_lifetime_seconds", limits.installation_lifetime, 1, kYearSeconds);
  table.read("delegation_lifetime_seconds", limits.delegation_lifetime, 1, kYearSeconds);
  table.read("challenge_lifetime_seconds", limits.challenge_lifetime, 1, 3600);
  table.read("challenges_per_minute", limits.challenges_per_minute, 1, 10'000'000);
  table.read("wakes_per_window", limits.wakes_per_window, 1, 1'000'000);
  table.read("wake_window_seconds", limits.wake_window, 1, 3600);
  return limits;
}

AttestPolicy read_attest_policy(const Table& table, const ApnsSettings& apns) {
  table.allow_only({"root_file", "root_sha256", "app_id_prefix", "environment", "validation_categories",
                    "bundle_versions"});
  const auto root = certificate_der(read_named_file(table, "root_file"));
  if (!root) table.fail("root_file", "must name a PEM certificate");
  const std::string pin =
      table.has("root_sha256") ? table.string("root_sha256") : std::string(kAppleRootSha256);
  if (from_hex(pin) != digest(*root)) {
    table.fail("root_file", table.has("root_sha256") ? "is not the certificate that root_sha256 pins"
                                                     : "is not the Apple App Attestation Root CA");
  }
  const std::string prefix =
      table.has("app_id_prefix") ? read_apple_id(table, "app_id_prefix") : apns.team_id;
  AttestPolicy policy{.root_der = *root,
                      .app_id = concat(prefix, '.', apns.topic),
                      .bundle_versions = table.strings("bundle_versions")};
  table.read("environment", policy.environment, {"production", "development"});
  for (const int64_t category : table.integers("validation_categories", 0, 255)) {
    policy.validation_categories.push_back(static_cast<uint32_t>(category));
  }
  return policy;
}

AppSettings read_app(const Table& table) {
  table.allow_only({"profile", "team_id", "bundle_id", "attest", "apns"});
  const Table provider = table.table("apns");
  provider.allow_only(
      {"url", "ca_file", "key_id", "key_file", "push_type", "timeout_seconds", "server_error_delay_seconds"});
  ApnsSettings apns{.url = read_origin(provider, "url"),
                    .ca_file = provider.has("ca_file") ? existing_path(provider, "ca_file") : "",
                    .topic = read_name(table, "bundle_id"),
                    .team_id = read_apple_id(table, "team_id"),
                    .key_id = read_apple_id(provider, "key_id"),
                    .private_key_pem = read_secret_file(provider, "key_file")};
  if (!P256PrivateKey::from_pem(apns.private_key_pem)) {
    provider.fail("key_file", "must name the .p8 file from Apple: a P-256 private key in PEM");
  }
  provider.read("push_type", apns.push_type, {"alert", "background"});
  provider.read("timeout_seconds", apns.timeout, 1, 300);
  provider.read("server_error_delay_seconds", apns.server_error_delay, 1, 3600);
  return {.profile = read_name(table, "profile"),
          .attest = read_attest_policy(table.table("attest"), apns),
          .apns = apns};
}

BrokerSettings read_broker(const Table& table) {
  table.allow_only({"broker_id", "address", "pins", "service_id", "private_key_file", "workers", "batch"});
  const Address address = table.address("address");
  BrokerSettings broker{.broker_id = read_name(table, "broker_id"),
                        .management = {.host = address.host,
                                       .port = address.port,
                                       .service_id = read_name(table, "service_id"),
                                       .private_key_file = existing_path(table, "private_key_file"),
                                       .pins = table.strings("pins")}};
  const auto& pins = broker.management.pins;
  if (pins.empty() || !std::all_of(pins.begin(), pins.end(), crypto::key_from_text)) {
    table.fail("pins", "must list the public key of the broker's management plane, in base64url");
  }
  const std::string key = read_secret_file(table, "private_key_file");
  read_at(table, "private_key_file",
          [&] { return crypto::parse_private_key(crypto::KeyType::ed25519, key, "the file"); });
  table.read("workers", broker.workers, 1, 64);
  table.read("batch", broker.batch, 1, 128);
  return broker;
}

}  // namespace

const AppSettings* Settings::find_app(std::string_view profile) const {
  const auto found =
      std::find_if(apps.begin(), apps.end(), [&](const auto& app) { return app.profile == profile; });
  return found == apps.end() ? nullptr : &*found;
}

const BrokerSettings* Settings::find_broker(std::string_view broker_id) const {
  const auto found = std::find_if(brokers.begin(), brokers.end(),
                                  [&](const auto& broker) { return broker.broker_id == broker_id; });
  return found == brokers.end() ? nullptr : &*found;
}

Settings load_settings(const std::string& path) {
  const toml::TomlDocument document(path);
  const Table root(document);
  root.allow_only({"api", "health", "database", "keys", "limits", "apps", "brokers", "log"});
  const Table keys = root.table("keys");
  keys.allow_only({"capability_file", "token_file"});
  Settings settings{.api = read_api(root.table("api")),
                    .audience = read_origin(root.table("api"), "audience"),
                    .database_url = read_database_url(root.table("database")),
                    .capability_keys = read_keyring(keys, "capability_file"),
                    .token_keys = read_keyring(keys, "token_file"),
                    .limits = read_gateway_limits(root.table("limits"))};
  if (settings.token_keys.overlaps(settings.capability_keys)) {
    keys.fail("token_file", "shares a key or a key ID with capability_file; give each its own");
  }
  const Table health = root.table("health");
  health.allow_only({"bind"});
  if (health.has("bind")) settings.health_bind = health.address("bind");

  for (const Table& table : root.tables("apps")) {
    AppSettings app = read_app(table);
    if (settings.find_app(app.profile) != nullptr) table.fail("profile", "is that of an earlier app");
    settings.apps.push_back(std::move(app));
  }
  for (const Table& table : root.tables("brokers")) {
    BrokerSettings broker = read_broker(table);
    if (settings.find_broker(broker.broker_id) != nullptr)
      table.fail("broker_id", "is that of an earlier broker");
    settings.brokers.push_back(std::move(broker));
  }
  if (settings.apps.empty()) root.fail("apps", "needs at least one [[apps]] entry");
  if (settings.brokers.empty()) root.fail("brokers", "needs at least one [[brokers]] entry");

  const Table logging = root.table("log");
  logging.allow_only({"level", "format"});
  logging.read("level", settings.log_level, {"debug", "info", "warning", "error"});
  logging.read("format", settings.log_format, {"text", "json"});
  return settings;
}

}  // namespace pssp::push_gateway
