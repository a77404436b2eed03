#pragma once

#include <optional>

#include "broker/persistence/delivery/cursor.h"

namespace pssp::persistence {

struct Survey {
  uint64_t messages = 0;
  bool is_exact = false;  // Otherwise `messages` is a lower bound, and the next survey counts on from there.
  std::optional<uint64_t> oldest_unix_ms;
};

// A cursor's backlog, as far as the budget shows it. Finding the oldest message may take as much again.
inline Survey survey(delivery::Cursor& cursor, store::Budget& budget) {
  delivery::Backlog& backlog = cursor.backlog();
  store::Budget searching(std::max(budget.operations_left(), 8 * store::cost::kSearch));
  Survey found{.is_exact = backlog.measure(budget)};
  found.messages = backlog.measured().messages;
  if (const auto oldest = found.messages > 0 ? backlog.oldest(searching) : std::nullopt) {
    found.oldest_unix_ms = cursor.feed().stored_unix_ms(*oldest);
  }
  return found;
}

}  // namespace pssp::persistence
