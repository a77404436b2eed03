#pragma once

#include <string>

#include "base/address.h"
#include "pairrelay/relay.h"
#include "websocket/websocket.h"

namespace pssp::pairrelay {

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

}  // namespace pssp::pairrelay
