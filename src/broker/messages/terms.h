#pragma once

#include <chrono>
#include <memory>

#include "broker/auth/packed_principal.h"
#include "broker/messages/allowance.h"
#include "broker/messages/core_messages.h"

namespace pssp::messages {

// Who a session is, and what its CONNACK promised. It holds for the session's life, across reloads.
struct Terms {
  SessionId session = 0;
  std::shared_ptr<const auth::PackedPrincipal> principal;
  std::chrono::seconds keep_alive{};
  uint32_t max_payload_bytes = 0;
  uint32_t max_unacked_publishes = 0;
  uint64_t max_unacked_bytes = 0;
  // Shared by all sessions of the principal. A reload may change its limit. Null means no limit, ever.
  std::shared_ptr<Allowance> allowance;
};

}  // namespace pssp::messages
