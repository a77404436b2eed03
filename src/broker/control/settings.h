#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "broker/config/config.h"
#include "common/crypto/keys.h"
#include "common/crypto/tls.h"

namespace pssp::control {

// What a data listener proves itself with: one of the two, or neither for plaintext.
struct ListenerIdentity {
  std::optional<crypto::ExchangeKey> static_key;
  std::optional<crypto::TlsContext> tls;
};

// A configuration with its keys and certificates ready for use.
struct Settings {
  // Reads the certificates. Throws a Failure.
  explicit Settings(config::Config from);

  // Each returns null if there is no such service. They need a [management] table.
  const config::Service* find_enabled_service(std::string_view service_id) const;
  const config::Service* find_service(std::string_view service_id) const;

  std::shared_ptr<const config::Config> config;
  std::vector<ListenerIdentity> listeners;  // In the order of config->listeners.
  std::optional<crypto::ExchangeKey> management_key;
};

}  // namespace pssp::control
