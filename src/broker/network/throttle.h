#pragma once

#include <memory>

#include "broker/messages/allowance.h"
#include "broker/network/waiting_room.h"
#include "common/io/timer_queue.h"

namespace pssp::network {

// Holds one principal's sessions on one core to its rate limit. Those that it holds back wait in a line, with
// one timer for all of them.
class Throttle {
 public:
  explicit Throttle(io::TimerQueue<Throttle*>& timers) : timer_(timers, this) {}

  void set_allowance(std::shared_ptr<messages::Allowance> allowance) { allowance_ = std::move(allowance); }

  // Pays from the allowance for one PUBLISH frame of `session`. If this returns false, the session has to
  // wait in line().
  bool admit(const Waiter& session, size_t frame_bytes, Instant now);
  io::Line<Waiter>& line() { return line_; }
  // Resumes those that may go on. It is called when the timer has fallen due.
  void wake(Instant now);

  // Whether a session has been held back since the last call.
  bool take_has_held_back() { return std::exchange(has_held_back_, false) || !line_.empty(); }

 private:
  void set_timer(Instant now);

  std::shared_ptr<messages::Allowance> allowance_;
  io::Line<Waiter> line_;
  io::Timer<Throttle*> timer_;
  // When the allowance was due to permit the first in line, as it stood when that began to wait. Afterwards
  // it passes whatever other cores have spent meanwhile, so that they cannot starve this one.
  Instant promised_for_ = kNever;
  bool has_held_back_ = false;
};

}  // namespace pssp::network
