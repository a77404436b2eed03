#pragma once

#include "push_gateway/keyring.h"

// The two things that the gateway seals, each under its own keyring.
namespace pssp::push_gateway {

// Permission for one broker to wake one installation on behalf of one principal. It holds no token.
struct Capability {
  std::string delegation_id;
  std::string broker_id;
  std::string subject;
  uint64_t endpoint_epoch = 0;
  uint64_t generation = 0;
  uint64_t expires_at = 0;
};

std::string seal_capability(const Keyring& keys, const Capability& capability);
std::optional<Capability> open_capability(const Keyring& keys, std::string_view envelope);

// Bound to its installation, so that a token copied to another row does not open.
std::string seal_token(const Keyring& keys, std::string_view installation_handle, std::string_view token);
std::optional<std::string> open_token(const Keyring& keys, std::string_view installation_handle,
                                      std::string_view envelope);

}  // namespace pssp::push_gateway
