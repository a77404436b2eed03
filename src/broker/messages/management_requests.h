#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "common/wire/requests.h"

// The management operations (docs/management.md), as the control thread has parsed them. No other thread sees
// their JSON. Those that the persistence thread audits name their target in audit_target().
namespace pssp::messages {

struct OperationInfo {
  std::string_view name;           // The request's `op`, and the action in the audit trail.
  std::string_view permission;     // What the service's entry must list.
  std::string_view target_member;  // Gives the audit target even if the request is malformed. May be empty.
};

// Which part of a long list to return.
struct Page {
  std::optional<std::string> after;  // The previous page's `next`. Only the list that made it can judge it.
  size_t limit = 0;
};

// ---- Changes to principals

// Says why a service may not see, change or delete a stored principal, or nothing if it may. It is called on
// the persistence thread, so that the principal cannot change between the check and the write.
using StoredPrincipalCheck = std::function<std::optional<wire::Error>(const auth::Principal&)>;

struct Provision {
  static constexpr OperationInfo kInfo{"provisionPrincipal", config::permission::kProvision, "clientId"};
  std::string audit_target() const { return spec.client_id; }

  auth::PrincipalSpec spec;   // Already validated.
  std::string password_hash;  // Unused if the principal exists and keep_password is set.
  bool keep_password = false;
  bool fail_if_exists = false;
  StoredPrincipalCheck may_touch;
  bool dry_run = false;
};

struct RotatePassword {
  static constexpr OperationInfo kInfo{"rotatePassword", config::permission::kProvision, "clientId"};
  std::string audit_target() const { return client_id; }

  std::string client_id;
  std::string password_hash;
  StoredPrincipalCheck may_touch;
};

struct UpdateGrants {
  static constexpr OperationInfo kInfo{"updateGrants", config::permission::kProvision, "clientId"};
  std::string audit_target() const { return client_id; }

  std::string client_id;
  // Each grant is valid, and no two in the lists have the same filter and group.
  std::vector<auth::Grant> add;
  std::vector<auth::Grant> remove;
  StoredPrincipalCheck may_touch;
};

struct DeletePrincipal {
  static constexpr OperationInfo kInfo{"deletePrincipal", config::permission::kDelete, "clientId"};
  std::string audit_target() const { return client_id; }

  std::string client_id;
  StoredPrincipalCheck may_touch;
  bool erase_messages = false;
  // Says why the service may not erase one of the principal's topics, or nothing if it may.
  std::function<std::optional<wire::Error>(std::string_view topic)> may_erase;
};

// ---- Operations on what else is stored

// A service that manages principals may also ask, about those within its entry.
struct GetPrincipal {
  static constexpr OperationInfo kInfo{"getPrincipal", config::permission::kInspect, "clientId"};
  std::string audit_target() const { return client_id; }

  std::string client_id;
  StoredPrincipalCheck may_touch;
};

struct ListPrincipals {
  static constexpr OperationInfo kInfo{"listPrincipals", config::permission::kInspect, ""};
  static std::string audit_target() { return {}; }

  Page page;
  std::string client_id_pattern = "*";
  std::optional<auth::Kind> kind;
  std::string share_group;  // Empty for any group, or none.
};

struct ListCursors {
  static constexpr OperationInfo kInfo{"listCursors", config::permission::kInspect, "clientId"};
  std::string audit_target() const { return client_id.empty() ? share_group : client_id; }

  std::string client_id;    // Empty for any owner.
  std::string share_group;  // Empty for any group, or none.
  Page page;
};

struct ListAudit {
  static constexpr OperationInfo kInfo{"listAudit", config::permission::kInspect, ""};
  static std::string audit_target() { return {}; }

  Page page;
  // Patterns, in which `*` is a wildcard.
  std::optional<std::string> actor;
  std::optional<std::string> action;
  std::optional<std::string> target;
  std::optional<std::string> outcome;
  uint64_t since_unix_ms = 0;
  uint64_t before_unix_ms = UINT64_MAX;
};

struct Trace {
  static constexpr OperationInfo kInfo{"trace", config::permission::kInspect, "topic"};
  std::string audit_target() const { return topic; }

  std::string topic;
  uint64_t sequence = 0;
  Page page;
};

struct MoveCursor {
  static constexpr OperationInfo kInfo{"moveCursor", config::permission::kOperate, "cursorId"};
  std::string audit_target() const { return std::to_string(cursor_id); }

  uint64_t cursor_id = 0;
  wire::Position to;  // Never `resume`.
};

struct DeleteCursor {
  static constexpr OperationInfo kInfo{"deleteCursor", config::permission::kOperate, "cursorId"};
  std::string audit_target() const { return std::to_string(cursor_id); }

  uint64_t cursor_id = 0;
};

struct StartBackup {
  static constexpr OperationInfo kInfo{"startBackup", config::permission::kOperate, "name"};
  std::string audit_target() const { return name.value_or(""); }

  std::optional<std::string> name;
};

struct BackupStatus {
  static constexpr OperationInfo kInfo{"backupStatus", config::permission::kInspect, ""};
  static std::string audit_target() { return {}; }
};

struct ListTopics {
  static constexpr OperationInfo kInfo{"listTopics", config::permission::kInspect, "filter"};
  std::string audit_target() const { return filter; }

  std::string filter;  // Valid, or empty for every topic.
  Page page;
};

struct EraseMessages {
  static constexpr OperationInfo kInfo{"eraseMessages", config::permission::kErase, "filter"};
  std::string audit_target() const { return filter; }

  std::string filter;                      // Valid.
  std::optional<uint64_t> before_unix_ms;  // Without it, everything that is stored so far.
};

struct EraseStatus {
  static constexpr OperationInfo kInfo{"eraseStatus", config::permission::kErase, "erasureId"};
  std::string audit_target() const { return erasure_id ? std::to_string(*erasure_id) : ""; }

  std::optional<uint64_t> erasure_id;  // Without it, the service's latest.
};

struct ListDeadLetters {
  static constexpr OperationInfo kInfo{"listDeadLetters", config::permission::kInspect, "shareGroup"};
  std::string audit_target() const { return share_group; }

  std::string share_group;  // Empty for every group.
  Page page;
};

struct ChosenDeadLetters {
  std::string audit_target() const { return share_group; }

  std::string share_group;
  std::optional<std::vector<uint64_t>> ids;  // Sorted, without repeats. Without it, all of the group's.
};

struct RetryDeadLetters : ChosenDeadLetters {
  static constexpr OperationInfo kInfo{"retryDeadLetters", config::permission::kOperate, "shareGroup"};
};

struct DropDeadLetters : ChosenDeadLetters {
  static constexpr OperationInfo kInfo{"dropDeadLetters", config::permission::kOperate, "shareGroup"};
};

using StorageOperation = std::variant<ListPrincipals, ListCursors, ListAudit, Trace, MoveCursor, DeleteCursor,
                                      StartBackup, BackupStatus, ListTopics, EraseMessages, EraseStatus,
                                      ListDeadLetters, RetryDeadLetters, DropDeadLetters>;

// ---- A push gateway's operations (docs/push.md). They come by the thousand and change no permission, so
// they are not audited.

inline constexpr size_t kMaxWakesPerRequest = 128;

struct ClaimWakes {
  static constexpr OperationInfo kInfo{"claimWakes", config::permission::kPushDeliver, ""};

  std::string broker_id;
  size_t limit = 0;
  std::chrono::milliseconds wait{};
};

struct RevalidateWakes {
  static constexpr OperationInfo kInfo{"revalidateWakes", config::permission::kPushDeliver, ""};

  std::vector<std::string> wake_ids;
  std::string claim_id;
};

enum class WakeOutcome { sent, retry, postponed, disabled, dead };

struct WakeResult {
  std::string wake_id;
  WakeOutcome outcome = WakeOutcome::retry;
  std::chrono::milliseconds retry_after{};
};

struct FinishWakes {
  static constexpr OperationInfo kInfo{"finishWakes", config::permission::kPushDeliver, ""};

  std::vector<WakeResult> results;
  std::string claim_id;
};

// One of the three, with a bad value. `error` is its answer unless push is off, which a gateway hears first.
struct InvalidWakeOperation {
  wire::Error error;
};

using WakeOperation = std::variant<ClaimWakes, RevalidateWakes, FinishWakes, InvalidWakeOperation>;

// ---- Operations that the control thread carries out itself

struct Stats {
  static constexpr OperationInfo kInfo{"stats", config::permission::kInspect, ""};
};

struct ListConnections {
  static constexpr OperationInfo kInfo{"listConnections", config::permission::kInspect, "clientId"};

  std::string client_id;  // Empty for all.
  uint64_t after = 0;     // The last connection ID of the previous page.
  size_t limit = 0;
};

struct CloseConnection {
  static constexpr OperationInfo kInfo{"closeConnection", config::permission::kOperate, "connectionId"};

  uint64_t connection_id = 0;
};

using ManagementRequest =
    std::variant<Provision, RotatePassword, UpdateGrants, DeletePrincipal, GetPrincipal, StorageOperation,
                 WakeOperation, Stats, ListConnections, CloseConnection>;

}  // namespace pssp::messages
