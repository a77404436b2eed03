#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/wire/requests.h"

namespace pssp::auth {

enum class Kind : uint8_t { device, worker, service, administrator };

std::string_view to_string(Kind kind);
std::optional<Kind> parse_kind(std::string_view text);

struct Grant {
  std::string filter;
  std::string share_group;          // Empty for broadcast.
  bool narrowable = false;          // It also allows any filter that `filter` covers. Never for a group.
  uint64_t not_before_unix_ms = 0;  // It gives nothing that was stored earlier.

  bool is_shared() const { return !share_group.empty(); }
  // A principal has at most one grant for each filter and group.
  bool has_same_key(const Grant& other) const {
    return filter == other.filter && share_group == other.share_group;
  }
  // The refusal for a bad filter or group, or a narrowable shared grant. `member` is the list that has it.
  [[nodiscard]] std::optional<wire::Error> validate(std::string_view member) const;
  json::Object to_json() const;
  auto operator<=>(const Grant&) const = default;
};

// The most publish filters, subscribe filters and grants that a principal has, of each.
inline constexpr size_t kMaxRules = 256;

// Who a principal is and what it may do: all that its creator chooses, apart from the password.
struct PrincipalSpec {
  std::string client_id;
  std::string username;
  Kind kind = Kind::device;
  std::vector<std::string> publish_filters;
  std::vector<std::string> subscribe_filters;
  std::vector<Grant> grants;
  uint64_t expires_unix_ms = 0;  // 0: never.

  bool has_expired(uint64_t unix_ms) const { return expires_unix_ms != 0 && expires_unix_ms <= unix_ms; }

  // The refusal for a bad name or filter, too many rules, or a grant that no subscribe filter covers.
  [[nodiscard]] std::optional<wire::Error> validate() const;

  // Takes away the grants in `remove`, and puts in those in `add`, each with the subscribe filter that it
  // needs.
  void change_grants(const std::vector<Grant>& add, const std::vector<Grant>& remove);

  // The spec as a JSON object, with the member names of provisionPrincipal.
  json::Object to_json() const;
};

json::Array to_json(const std::vector<Grant>& grants);

// A broadcast grant for each filter.
std::vector<Grant> broadcast_grants(const std::vector<std::string>& filters);

// A principal as stored. Threads share it as an immutable snapshot.
struct Principal : PrincipalSpec {
  int64_t id = 0;  // Never reused, even for the same client ID.
  std::string password_hash;
  uint64_t first_offset = 1;  // The offset that was next when it was created.
  uint64_t created_unix_ms = 0;
  uint64_t last_seen_unix_ms = 0;  // As last saved, which may lag. 0 if it has never logged in.
};

}  // namespace pssp::auth
