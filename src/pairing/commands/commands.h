#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pssp/management.h"
#include "pssp/profile.h"

// `pssp pair send` and `pssp pair receive`. Each succeeds, or throws one line that names the cause. The
// caller ignores SIGPIPE, so that a closed pipe cannot end the process before it has cleaned up.
namespace pssp::pairing::commands {

struct SessionOptions {
  std::vector<std::string> relays;
  // For wss://; empty for the system's roots.
  std::string relay_ca_file;
  uint32_t timeout_seconds = 120;
  uint32_t step_timeout_seconds = 30;
  uint32_t connect_timeout_seconds = 10;
};

// A principal to create for the new device.
struct NewPrincipal {
  ManagementOptions management;
  ProvisionRequest request;
  // The profile, but for its credentials.
  Profile endpoint;
};

struct SendOptions {
  SessionOptions session;
  // Exactly one of these three is set.
  std::optional<std::string> profile_path;
  std::optional<std::string> file_path;
  std::optional<NewPrincipal> principal;

  std::optional<std::string> png_path;
  bool draw_qr_code = true;
  uint32_t relay_message_bytes = 4096;
};

struct ReceiveOptions {
  // Its relays, if any, replace those of the URI.
  SessionOptions session;
  // Read from standard input if absent.
  std::optional<std::string> uri;
  std::string output_path;
};

void send(const SendOptions& options);
void receive(const ReceiveOptions& options);

}  // namespace pssp::pairing::commands
