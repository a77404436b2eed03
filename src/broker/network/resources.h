#pragma once

#include "broker/messages/memory_budget.h"
#include "broker/messages/stats.h"
#include "common/io/buffer_pool.h"

namespace pssp::network {

// What everything on one core shares.
struct Resources {
  // Once a turn has this much to seal, the core sends it before it takes more input.
  static constexpr size_t kTurnOutputBytes = 2 * kMiB;

  explicit Resources(messages::MemoryBudget& budget) : memory(budget) {}

  bool is_turn_full() const { return turn_output_bytes >= kTurnOutputBytes; }

  messages::MemoryAccount memory;
  messages::Counters counters;
  io::BufferPool input_buffers;
  io::BufferPool output_buffers;
  size_t turn_output_bytes = 0;
};

// What a session asks of whoever runs it.
class SessionHost {
 public:
  // There is output or other work: call Session::advance() and take the output before this turn ends.
  virtual void attend() = 0;
  // Seals `frames` from where they are, behind all earlier output, and calls Outbox::hand_over(). False if
  // they have to be staged instead.
  virtual bool seal_at_once(std::string_view /*frames*/) { return false; }
  // Called once, when it can no longer publish or receive. `reason` is static text.
  virtual void on_ended(std::string_view reason, std::string detail) = 0;

 protected:
  ~SessionHost() = default;
};

}  // namespace pssp::network
