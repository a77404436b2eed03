#pragma once

#include <optional>

#include "broker/messages/core_messages.h"
#include "broker/network/work_budget.h"
#include "common/io/pipe.h"

namespace pssp::network {

// Takes the persistence thread's events from one pipe, as many in each turn as the work budget allows.
class EventReader {
 public:
  // A batch is not begun until `goes_first` has handled all that was in its pipe when that batch arrived.
  EventReader(io::Pipe<messages::EventBatch>& pipe, WorkBudget& work, const EventReader* goes_first = nullptr)
      : pipe_(pipe), work_(work), goes_first_(goes_first) {}

  // One stage of the turn: calls handle(event, batch) for each in order, and says whether more may be
  // waiting.
  template <typename Handler>
  bool read(Handler handle) {
    while (!work_.is_spent()) {
      if (!batch_ && !take_batch()) return false;
      if (goes_first_ != nullptr && goes_first_->finished_batches_ < awaited_batches_) return true;
      if (next_ < batch_->events.size()) handle(batch_->events[next_++], *batch_);
      work_.spend(WorkBudget::kVisitCost);
      if (next_ < batch_->events.size()) continue;
      batch_.reset();
      ++finished_batches_;
    }
    return true;
  }

 private:
  bool take_batch() {
    batch_ = pipe_.receive();
    next_ = 0;
    if (batch_ && goes_first_ != nullptr) awaited_batches_ = goes_first_->arrived_batches();
    return batch_.has_value();
  }

  uint64_t arrived_batches() const { return finished_batches_ + (batch_ ? 1 : 0) + pipe_.depth(); }

  io::Pipe<messages::EventBatch>& pipe_;
  WorkBudget& work_;
  const EventReader* const goes_first_;
  std::optional<messages::EventBatch> batch_;  // The one that has been taken and not finished.
  size_t next_ = 0;                            // The index of its next event.
  uint64_t awaited_batches_ = 0;  // How many `goes_first_` must have finished before it is begun.
  uint64_t finished_batches_ = 0;
};

}  // namespace pssp::network
