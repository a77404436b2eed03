#pragma once

#include <optional>

#include "broker/persistence/push/lease.h"

namespace pssp::push {

// What the schedule needs to know of the log and the cursors.
class Inboxes {
 public:
  struct Position {
    store::Offset offset = 0;                // Nothing before this is owed.
    std::optional<uint64_t> stored_unix_ms;  // Set if the message at `offset` is.
  };

  virtual ~Inboxes() = default;

  // The offset that the next message will get.
  virtual store::Offset end() const = 0;
  // Looks from `from` on for a message that the lease's worker may read and has not acknowledged. The work is
  // bounded, so it may stop short of end() without one, but it always gets further.
  virtual Position seek(const Lease& lease, store::Offset from, const Now& now) = 0;
};

}  // namespace pssp::push
