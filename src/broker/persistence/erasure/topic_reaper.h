#pragma once

#include <optional>

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/store/store.h"

namespace pssp::erasure {

// Retires the topics that have nothing left. It goes through all of them, in steps, some time after messages
// have been removed.
class TopicReaper {
 public:
  TopicReaper(store::Store& store, delivery::CursorSet& cursors) : store_(store), cursors_(cursors) {}

  // Starts a pass from the first topic at once.
  void restart(Now now);
  bool is_running() const { return next_.has_value(); }
  void step(Now now, store::Budget& budget);

 private:
  void spare_those_still_out(std::vector<store::TopicId>& topics, store::Budget& budget);

  store::Store& store_;
  delivery::CursorSet& cursors_;
  std::optional<store::TopicId> next_;
  std::optional<uint64_t> removals_seen_;  // Log::removals() at the start of the last pass that left nothing.
  Instant next_pass_;
};

}  // namespace pssp::erasure
