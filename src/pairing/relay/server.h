#pragma once

#include <string>

#include "common/base/address.h"
#include "pairing/relay/relay.h"
#include "pairing/websocket/websocket.h"

namespace pssp::pairing::relay {

struct Settings {
  Address bind;
  // Both or neither.
  std::string certificate_file;
  std::string private_key_file;
  Limits relay;
  websocket::Limits transport;
};

// Runs a relay on this thread until SIGINT or SIGTERM. Throws a Failure if it cannot start.
void serve(const Settings& settings);

}  // namespace pssp::pairing::relay
