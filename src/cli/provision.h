#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pssp/management.h"
#include "pssp/profile.h"

namespace pssp::cli {

// Each overrides its PSSP_MANAGEMENT_ variable, unless it is empty or 0.
struct ManagementFlags {
  std::string host;
  uint16_t port = 0;
  std::string service_id;
  std::string private_key_file;
  std::vector<std::string> pins;
  uint32_t timeout_ms = 0;

  ManagementOptions resolve() const;
};

struct PrincipalFlags {
  std::string client_id;
  std::string kind;
  std::string username;
  std::vector<std::string> publish;
  std::vector<std::string> subscribe;
  std::vector<std::string> broadcast;
  std::vector<std::string> shared;  // GROUP=FILTER

  ProvisionRequest to_request() const;
};

// Where a new principal connects: `address` and what follows, or else as an existing profile does.
struct EndpointFlags {
  std::string profile;
  std::string address;
  std::string security = "aes-only";
  std::vector<std::string> pins;
  std::string ca_file;
  std::string server_name;

  // Checked, and without credentials.
  Profile resolve() const;
};

struct ProvisionFlags {
  PrincipalFlags principal;
  EndpointFlags endpoint;
  std::string profile_out;
  bool keep_password = false;
  bool fail_if_exists = false;
};

void provision(ManagementClient& broker, const ProvisionFlags& flags, bool as_json);

}  // namespace pssp::cli
