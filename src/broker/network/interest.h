#pragma once

#include <optional>
#include <string>

#include "broker/auth/packed_principal.h"
#include "common/base/text.h"

namespace pssp::network {

// Which messages a subscription has been allowed.
struct Interest {
  std::string filter;
  std::string share_group;  // Empty for broadcast.

  uint64_t start_unix_ms(const auth::PackedPrincipal& principal) const {
    return principal.not_before_unix_ms(filter, share_group);
  }

  // The refusal, if a principal with these grants could not keep such a subscription.
  [[nodiscard]] std::optional<wire::Error> check_allowed(const auth::PackedPrincipal& principal) const {
    const wire::OrError<std::string> group =
        principal.authorize({.filter = filter, .share_group = share_group});
    if (const auto* refusal = std::get_if<wire::Error>(&group)) return *refusal;
    if (std::get<std::string>(group) == share_group) return std::nullopt;
    return wire::make_error(wire::code::kDeliveryNotAuthorized,
                            concat(principal.client_id, " no longer has a broadcast grant for ", filter));
  }
};

}  // namespace pssp::network
