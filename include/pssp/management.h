#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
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
  bool narrowable = false;    // Broadcast: also allows any filter that this one covers.
  // Nothing that was stored earlier is delivered; 0 for no such bound.
  uint64_t not_before_unix_ms = 0;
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
  uint64_t expires_unix_ms = 0;  // The broker then ends its connections and deletes it; 0 for never.
  bool dry_run = false;          // Makes every check and changes nothing.
};

// What a change took from a principal.
struct Removed {
  std::vector<std::string> publish_topics{};
  std::vector<std::string> subscribe_topics{};
  std::vector<DeliveryGrant> delivery_grants{};
  uint64_t waiting_messages = 0;       // The messages that waited for those grants.
  bool waiting_messages_exact = true;  // Otherwise that is a lower bound.
};

struct ProvisionResult {
  std::string client_id;
  std::string username;
  std::string password;  // The only copy; empty if it was kept.
  bool created = false;
  std::optional<Removed> removed{};
  std::string previous_username{};  // Each is empty unless it has changed.
  std::string previous_kind{};
  uint64_t previous_expires_unix_ms = 0;
  std::vector<DeliveryGrant> previous_grants{};  // Those that stay with other options, as they were.
};

using ProvisionOutcome = std::variant<ProvisionResult, Error>;

struct GrantChanges {
  std::vector<DeliveryGrant> add{};
  std::vector<DeliveryGrant> remove{};
};

// What a principal has after update_grants().
struct UpdatedGrants {
  std::vector<std::string> subscribe_topics;
  std::vector<DeliveryGrant> delivery_grants;
  std::optional<Removed> removed;
};

struct PrincipalErasure {
  uint64_t erasure_id = 0;
  std::vector<std::string> erased_topics;
  std::vector<std::string> shared_topics;  // Another principal has these too, so they keep their messages.
};

struct ErasureStatus {
  uint64_t erasure_id = 0;
  std::string state;  // "running", and "done" once the bytes are in none of the broker's files.
  uint64_t requested_unix_ms = 0;
  uint64_t finished_unix_ms = 0;  // 0 until then.
};

struct DeadLetter {
  uint64_t id = 0;
  std::string share_group;
  std::string filter;
  std::string topic;
  uint64_t sequence = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t stored_unix_ms = 0;
  uint64_t died_unix_ms = 0;
  uint64_t attempts = 0;
  std::string reason;    // Such as "refused", "timeout" or "connection_lost".
  std::string detail;    // The worker's own text.
  bool expired = false;  // It is past its own expiry, so a retry leaves it where it is.
};

struct RetriedLetters {
  uint64_t retried = 0;
  uint64_t expired = 0;
  uint64_t withheld = 0;  // They are older than the workers' grants allow, and stay listed.
};

// Some of a group's dead letters, or all if it is absent.
using LetterIds = std::optional<std::vector<uint64_t>>;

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

  // Creates a principal, or replaces all of one: what the request leaves out is removed.
  ProvisionResult provision(const ProvisionRequest& request);
  // The same for a fleet, pipelined, with the timeout for each answer. It returns an outcome for each request
  // instead of throwing: if the connection fails, that is the outcome of all that were not answered.
  std::vector<ProvisionOutcome> provision_each(const std::vector<ProvisionRequest>& requests);
  // Ends the principal's connections, and changes nothing but its password.
  ProvisionResult rotate_password(std::string_view client_id);
  // Changes only these grants and the filters that they need, and disconnects nobody.
  UpdatedGrants update_grants(std::string_view client_id, const GrantChanges& changes);
  // Its permissions, connections and backlog, and what last went wrong for it, as JSON.
  std::string get_principal(std::string_view client_id);
  // False if there was none.
  bool delete_principal(std::string_view client_id);
  // Deletes a principal and erases its own topics. Nothing if there was none.
  std::optional<PrincipalErasure> erase_principal(std::string_view client_id);

  // Returns the erasure's ID once no client can get those messages any more.
  uint64_t erase_messages(std::string_view filter, std::optional<uint64_t> before_unix_ms = std::nullopt);
  // By default of this service's latest erasure.
  ErasureStatus erase_status(std::optional<uint64_t> erasure_id = std::nullopt);

  // Of one group or of all, oldest first.
  std::vector<DeadLetter> list_dead_letters(std::string_view share_group = {});
  // Gives letters to their group again.
  RetriedLetters retry_dead_letters(std::string_view share_group, const LetterIds& letter_ids = std::nullopt);
  // Discards letters, and returns their number.
  uint64_t drop_dead_letters(std::string_view share_group, const LetterIds& letter_ids = std::nullopt);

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
