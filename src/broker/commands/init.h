#pragma once

#include <cstdint>
#include <string>

namespace pssp::commands {

struct InitOptions {
  std::string directory;
  std::string data_directory;  // For the database and backups. Empty: `directory`.
  uint16_t port = 6688;
  uint16_t management_port = 6690;
  // Plaintext listeners on loopback. With 0, the listener is only shown in a comment.
  uint16_t mqtt_port = 0;
  uint16_t mqtt_websocket_port = 0;
};

// Writes a configuration with fresh keys and a local deployment service. It overwrites nothing.
void init(const InitOptions& options);

}  // namespace pssp::commands
