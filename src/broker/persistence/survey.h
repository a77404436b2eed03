#pragma once

#include <optional>

#include "broker/persistence/delivery/cursor.h"

namespace pssp::persistence {

struct Survey {
  uint64_t messages = 0;
  bool is_exact = false;  // Otherwise `messages` is a lower bound, and the next survey counts on from there.
  std::optional<uint64_t> oldest_unix_ms;
};

// A cursor's backlog, as far as about a millisecond of work shows it.
inline Survey survey(delivery::Cursor& cursor) {
  constexpr int64_t kBudget = 4096;
  delivery::Backlog& backlog = cursor.backlog();
  delivery::Budget counting(kBudget);
  Survey found{.is_exact = backlog.measure(counting)};
  found.messages = backlog.measured().messages;
  delivery::Budget searching(kBudget);
  if (const auto oldest = found.messages > 0 ? backlog.oldest(searching) : std::nullopt) {
    if (const store::RowPtr& row = cursor.feed().row_of(*oldest, searching)) {
      found.oldest_unix_ms = row->stored_unix_us() / 1000;
    }
  }
  return found;
}

}  // namespace pssp::persistence
