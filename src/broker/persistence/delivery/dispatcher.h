#pragma once

#include <span>

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/delivery/scheduler.h"

namespace pssp::delivery {

// Has cursors send, and divides each turn's budget among them (docs/delivery.md). It also keeps delivery's
// clock, which leaves out the time for which the process was paused.
class Dispatcher {
 public:
  // All of these outlive the dispatcher.
  Dispatcher(const store::TopicTable& topics, CursorSet& cursors, Outbox& outbox,
             messages::StorageStats& stats, Now now);

  Scheduler& scheduler() { return scheduler_; }
  const Gates& gates() const { return gates_; }

  // New messages, in the same step that makes them part of the log.
  void offer(std::span<const Posting> postings) { scheduler_.offer(postings); }
  // Sends until `budget` is spent, to the sessions that have credit and whose cores are not backed up.
  void dispatch(Now now, Budget& budget);
  // When dispatch() or Exchange::run_timers() next has something to do. In the past if there is more to send.
  // Ask after the outbox has been flushed, which is when a core is found to be backed up.
  Instant next_deadline() const;

  // While memory is tight, a session gets a QoS 1 delivery only when the one before has left the broker.
  void set_memory_tight(bool is_tight) { gates_.set_memory_tight(is_tight); }

  // The process did not run for this long. Every ack timer, and every delay, is put back by as much.
  void allow_for_pause(Duration pause) { paused_for_ += pause; }
  Instant running_time(Now now) const { return now.steady - paused_for_; }
  // The running time of the last dispatch(), for callers that are not handed the time.
  Instant recent_time() const { return recent_time_; }

 private:
  void activate_after_erasure(Budget& budget);
  bool visit_next(Pace pace, const Sending& sending, Budget share);

  CursorSet& cursors_;
  Outbox& outbox_;
  messages::StorageStats& stats_;
  Gates gates_;
  Scheduler scheduler_;
  Duration paused_for_{};
  Instant recent_time_;
  uint32_t erasure_changes_ = 0;
  log::RateLimited loss_log_;
};

}  // namespace pssp::delivery
