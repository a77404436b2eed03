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

struct GrantFlags {
  std::vector<std::string> broadcast;
  std::vector<std::string> narrowable;
  std::vector<std::string> shared;  // GROUP=FILTER
  std::string not_before;           // For each of them; empty for no such bound.

  std::vector<DeliveryGrant> to_grants() const;
};

struct PrincipalFlags : GrantFlags {
  std::string client_id;
  std::string kind;
  std::string username;
  std::vector<std::string> publish;
  std::vector<std::string> subscribe;
  std::string expires;  // Empty for never.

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

// How a new password is handed over.
struct CredentialFlags {
  EndpointFlags endpoint;
  std::string profile_out;
  bool mqtt = false;
};

struct ProvisionFlags {
  PrincipalFlags principal;
  CredentialFlags output;
  bool keep_password = false;
  bool fail_if_exists = false;
  bool dry_run = false;
};

void provision(ManagementClient& broker, const ProvisionFlags& flags, bool as_json);
void rotate_password(ManagementClient& broker, const std::string& client_id, const CredentialFlags& output,
                     bool as_json);

}  // namespace pssp::cli
