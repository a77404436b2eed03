#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pssp/error.h"

namespace pssp {

struct ManagementOptions {
  std::string host = "127.0.0.1";  // PSSP_MANAGEMENT_HOST
  uint16_t port = 6690;            // PSSP_MANAGEMENT_PORT
  std::string service_id{};        // PSSP_MANAGEMENT_SERVICE_ID
  std::string private_key_file{};  // PSSP_MANAGEMENT_PRIVATE_KEY_FILE: Ed25519, PKCS#8 PEM.
  // PSSP_MANAGEMENT_BROKER_PUBLIC_KEY: base64url, separated by commas during a rotation.
  std::vector<std::string> pins{};
  std::chrono::milliseconds timeout{15'000};  // PSSP_MANAGEMENT_TIMEOUT_MS: for a whole call.

  // A variable that is unset or empty leaves the default. Throws Error for a bad number.
  static ManagementOptions from_environment();
};

struct DeliveryGrant {
  std::string filter;
  std::string share_group{};  // Empty for broadcast.
};

struct ProvisionRequest {
  std::string client_id;
  std::string username{};  // Empty for the client ID.
  std::string kind{};      // "device", "worker" or "service"
  std::vector<std::string> publish_topics{};
  std::vector<std::string> subscribe_topics{};
  // If absent, each of `subscribe_topics` gets a broadcast grant.
  std::optional<std::vector<DeliveryGrant>> delivery_grants{};
  bool keep_password = false;
  bool fail_if_exists = false;
};

struct ProvisionResult {
  std::string client_id;
  std::string username;
  std::string password;  // The only copy; empty if it was kept.
  bool created = false;
};

// Blocking calls on the management plane. It starts no thread, connects when a call needs it, and retries
// nothing: see Error::retryable(). After `timeout` or `connection_lost` the outcome is unknown. Calls from
// several threads take turns. Every function throws Error.
class ManagementClient {
 public:
  // Checks the options and reads the key.
  explicit ManagementClient(const ManagementOptions& options);
  ManagementClient(ManagementClient&&) noexcept;
  ManagementClient& operator=(ManagementClient&&) noexcept;
  ~ManagementClient();

  ProvisionResult provision(const ProvisionRequest& request);
  // False if there was none.
  bool delete_principal(std::string_view client_id);

  // Sends REQUEST `op` with the members of a JSON object, and returns the result as JSON.
  std::string request(std::string_view op, std::string_view members_json = "{}",
                      std::optional<std::chrono::milliseconds> timeout = std::nullopt);

  // Any thread may call it: the call in progress, and every later one, throws `closed`.
  void close();

 private:
  class Session;
  std::unique_ptr<Session> session_;
};

}  // namespace pssp
