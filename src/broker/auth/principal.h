#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/wire/requests.h"

namespace pssp::auth {

enum class Kind { device, worker, service, administrator };

std::string_view to_string(Kind kind);
std::optional<Kind> parse_kind(std::string_view text);

struct Grant {
  std::string filter;
  std::string share_group;  // Empty for broadcast.

  bool is_shared() const { return !share_group.empty(); }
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

  // The refusal for a bad name or filter, too many rules, or a grant that no subscribe filter covers.
  [[nodiscard]] std::optional<wire::Error> validate() const;

  // `topic` is valid. The search starts at the publish filter numbered `likely_filter`, and leaves there the
  // one that matched, so a caller that keeps it usually needs one comparison. It is 0 at first.
  bool may_publish(std::string_view topic, size_t& likely_filter) const;
  bool may_subscribe(std::string_view filter) const;
  bool has_shared_grant() const;
  // Whether it has one explicitly, or by being an administrator that has no other grant for this filter.
  bool has_broadcast_grant(std::string_view filter) const;

  // The group that a subscription joins, or "" for broadcast.
  wire::OrError<std::string> authorize(const wire::Subscribe& request) const;

  // The spec as a JSON object, with the member names of provisionPrincipal.
  json::Object to_json() const;
};

// A broadcast grant for each filter.
std::vector<Grant> broadcast_grants(const std::vector<std::string>& filters);

// A principal as stored. Threads share it as an immutable snapshot.
struct Principal : PrincipalSpec {
  int64_t id = 0;  // Never reused, even for the same client ID.
  std::string password_hash;
  uint64_t first_offset = 1;  // The offset that was next when it was created.
  uint64_t created_unix_ms = 0;
};

}  // namespace pssp::auth
