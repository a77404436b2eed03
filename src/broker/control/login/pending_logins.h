#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "broker/messages/memory_budget.h"
#include "common/base/clock.h"
#include "common/wire/error.h"

namespace pssp::control {

class Login;

// What the logins of all data listeners have in common. Each login enters and removes itself.
struct PendingLogins {
  explicit PendingLogins(messages::MemoryBudget& budget) : memory(budget) {}

  // The logins that wait for public-key work, which is rationed so that a storm leaves time for everything
  // else. Those in `to_greet` have not begun their handshake.
  std::deque<std::weak_ptr<Login>> to_greet;
  std::deque<std::weak_ptr<Login>> to_continue;

  // The logins that wait for their client, the longest wait first. The key is when the wait would have begun
  // had it been all in one piece, and the login's ID.
  std::map<std::pair<Instant, uint64_t>, Login*> silent;

  messages::MemoryAccount memory;
  size_t charged_bytes = 0;  // What the logins together have charged to `memory`.

  std::optional<wire::Error> stop_error;  // Once the broker is stopping, what clients are told.
};

}  // namespace pssp::control
