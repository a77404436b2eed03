#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "common/base/address.h"
#include "common/base/log.h"
#include "pssp/management.h"
#include "push_gateway/app_attest.h"
#include "push_gateway/http_server.h"
#include "push_gateway/keyring.h"

// The gateway's configuration, checked, with the files that it names read (docs/push-gateway.md).
namespace pssp::push_gateway {

using Seconds = std::chrono::seconds;

// Room for the largest attestation in base64, and the other members.
inline constexpr size_t kMaxEnrolmentBytes = 23'960;

struct GatewayLimits {
  Seconds installation_lifetime = std::chrono::days(90);
  Seconds delegation_lifetime = std::chrono::days(90);
  Seconds challenge_lifetime{300};
  uint64_t challenges_per_minute = 600;
  uint64_t wakes_per_window = 10;
  Seconds wake_window{10};
};

enum class PushType { alert, background };

struct ApnsSettings {
  std::string url;
  std::string ca_file;  // Empty: the system's roots.
  std::string topic;
  std::string team_id;
  std::string key_id;
  std::string private_key_pem;
  PushType push_type = PushType::alert;
  Seconds timeout{15};
  Seconds server_error_delay{900};
};

struct AppSettings {
  std::string profile;
  AttestPolicy attest;
  ApnsSettings apns;
};

struct BrokerSettings {
  std::string broker_id;
  ManagementOptions management;
  size_t workers = 2;
  size_t batch = 64;
};

struct Settings {
  HttpOptions api;
  std::string audience;  // Where devices reach the API. It is part of what they sign.
  std::optional<Address> health_bind;
  std::string database_url;
  Keyring capability_keys;
  Keyring token_keys;
  GatewayLimits limits;
  std::vector<AppSettings> apps;
  std::vector<BrokerSettings> brokers;
  log::Level log_level = log::Level::info;
  log::Format log_format = log::Format::text;

  // Null if there is none.
  const AppSettings* find_app(std::string_view profile) const;
  const BrokerSettings* find_broker(std::string_view broker_id) const;
};

// Throws a Failure that names the file and the key.
Settings load_settings(const std::string& path);

}  // namespace pssp::push_gateway
