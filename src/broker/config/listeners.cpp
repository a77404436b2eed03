#include "broker/config/listeners.h"

#include <algorithm>

#include "broker/config/cpus.h"
#include "broker/config/services.h"
#include "common/base/text.h"

namespace pssp::config {
namespace {

bool is_loopback(const Address& address) {
  const std::vector<SocketAddress> resolved = resolve(address);
  return std::all_of(resolved.begin(), resolved.end(), [](const auto& one) { return one.is_loopback(); });
}

Address read_advertised_address(const toml::Table& table, const Address& bind) {
  if (table.has("advertised_address")) return table.address("advertised_address");
  if (bind.host == "0.0.0.0") return {"127.0.0.1", bind.port};
  if (bind.host == "::") return {"::1", bind.port};
  return bind;
}

void refuse_keys_of(const toml::Table& table, std::string_view security, toml::Names keys) {
  for (const std::string_view key : keys) {
    if (table.has(key))
      table.fail(key, concat("needs security = \"", security, "\"; set that, or remove this"));
  }
}

std::string spelling_of(const toml::Table& table, std::string_view key) {
  return concat(key, table.has(key) ? "" : "_file");
}

// Whether a socket that is bound to the numeric host `wide` also takes the connections for `other`.
bool includes_host(const std::string& wide, const std::string& other) {
  const bool is_ipv4 = other.find(':') == std::string::npos;
  if (wide == "0.0.0.0") return is_ipv4;
  if (wide == "::") return !is_ipv4 || read_kernel_file("/proc/sys/net/ipv6/bindv6only") != "1";
  return wide == other || wide == "::ffff:" + other;
}

}  // namespace

Listener ListenerReader::read_data(const toml::Table& table) {
  table.allow_only({"bind", "protocol", "security", "advertised_address", "static_private_key",
                    "static_private_key_file", "next_static_private_key", "next_static_private_key_file",
                    "certificate_file", "private_key_file", "allow_remote_plaintext"});
  Listener listener{.bind = read_bind(table)};
  listener.advertised_address = read_advertised_address(table, listener.bind);
  table.read("security", listener.security, {"aes-only", "tls", "plaintext"});
  table.read("protocol", listener.protocol, {"pssp", "mqtt", "mqtt-websocket"});
  if (listener.protocol != Protocol::pssp && listener.security == Security::aes_only) {
    table.fail(table.has("security") ? "security" : "protocol",
               R"(MQTT clients cannot use "aes-only"; set security = "tls", or "plaintext" on loopback)");
  }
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

std::optional<Management> ListenerReader::read_management(const toml::Table& table) {
  table.allow_only({"enabled", "bind", "encryption_enabled", "static_private_key", "static_private_key_file",
                    "max_request_bytes", "authentication_timeout_seconds", "request_timeout_seconds",
                    "allowed_services"});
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
  table.read_size("max_request_bytes", management.max_request_bytes, 256, 16 * kMiB);
  table.read("authentication_timeout_seconds", management.authentication_timeout, 1, 3600);
  table.read("request_timeout_seconds", management.request_timeout, 1, 3600);
  management.allowed_services = read_services(table, warnings_);
  return management;
}

Address ListenerReader::read_bind(const toml::Table& table) {
  Address address = table.address("bind");
  Address numeric;
  try {
    numeric = resolve(address).front().numeric();
  } catch (const Failure& failure) {
    table.fail("bind", concat(failure.what(), "; use an address or a name of this machine"));
  }
  if (address.port == 0) return address;
  for (const Address& other : bound_) {
    if (other.port != numeric.port) continue;
    if (includes_host(other.host, numeric.host) || includes_host(numeric.host, other.host)) {
      table.fail("bind", concat("overlaps ", other.to_string(),
                                ", the address of another listener; give each its own port"));
    }
  }
  bound_.push_back(std::move(numeric));
  return address;
}

void ListenerReader::read_static_keys(const toml::Table& table, Listener& listener) {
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

}  // namespace pssp::config
