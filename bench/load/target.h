#pragma once

#include <optional>
#include <vector>

#include "bench/load/options.h"
#include "common/base/address.h"
#include "common/crypto/primitives.h"
#include "common/crypto/tls.h"
#include "pssp/profile.h"

namespace pssp::bench {

// The server under test. Throws a Failure if the options do not name one.
struct Target {
  explicit Target(const Options& options);

  Address address;
  SocketAddress socket_address;

  Profile profile;  // For PSSP, and for MQTT if it logs in.
  // PSSP only.
  std::vector<crypto::Key> pins;
  std::optional<crypto::TlsContext> tls;
};

// The value of --address. Throws a Failure.
Address required_address(const Options& options);

}  // namespace pssp::bench
