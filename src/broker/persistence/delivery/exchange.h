#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/delivery/scheduler.h"

namespace pssp::delivery {

// Subscriptions from start to end: it gives each its cursor, applies its commands, and has cursors send.
class Exchange {
 public:
  // All of these outlive the exchange.
  Exchange(store::Store& store, const Settings& settings, CursorSet& cursors, Outbox& outbox,
           messages::StorageStats& stats, Now now);

  // After a reload.
  void reconfigure();

  // ---- A session's commands

  // The answer, and the first delivery, wait until the subscription's cursor is on disk.
  void subscribe(Subscriber& subscriber, const wire::Subscribe& request, Now now, Budget& budget);

  void apply(Subscriber& subscriber, const messages::Unsubscribe& command, Now now);
  void apply(Subscriber& subscriber, const messages::Ack& command, Now now);
  void apply(Subscriber& subscriber, const messages::Nack& command, Now now);
  void apply(Subscriber& subscriber, const messages::Wait& command, Now now);
  void apply(Subscriber& subscriber, const messages::Credit& command, Now now);
  void apply(Subscriber& subscriber, const messages::ReadingPaused& command, Now now);

  // With `lost`, what the session had not answered counts as failed.
  void end_all(Subscriber& subscriber, bool lost, Now now);

  // ---- Sending

  // Straight after their commit.
  void offer(std::span<const Posting> postings) { scheduler_.offer(postings); }
  // Only when every answer that has arrived has been applied, so that a slow sync times nobody out.
  void run_timers(Now now, Budget& budget);
  // Sends until `budget` is spent, to the sessions that have credit and whose cores are not backed up.
  void dispatch(Now now, Budget& budget);
  // When one of those two next has something to do. In the past if there is more to send.
  Instant next_deadline() const;

  // While memory is tight, a session gets a QoS 1 delivery only when the one before has left the broker.
  void set_memory_tight(bool is_tight) { gates_.set_memory_tight(is_tight); }
  // The process did not run for this long. Every ack timer, and every delay, is put back by as much.
  void allow_for_pause(Duration pause) { paused_for_ += pause; }

  // ---- Changes to cursors from elsewhere

  // The cursor's progress changed: it is saved soon, and may have something to send.
  void touch(Cursor& cursor);
  // The same for a change that is saved already.
  void wake(Cursor& cursor);
  // Where `position` is for this cursor (null for a new one), within what `owner` (null for a group) may see.
  Offset locate(Cursor* cursor, const wire::Position& position, const auth::Principal* owner);
  // Once the transaction has committed, the cursor is gone and its subscriptions have been told so.
  void erase(store::Transaction& transaction, Cursor& cursor, Now now);

 private:
  // The clock of timers and delays, which leaves out the pauses of the process.
  Instant running_time(Now now) const { return now.steady - paused_for_; }
  bool visit_next(Pace pace, const Sending& sending, Budget share);

  Subscription* find(Subscriber& subscriber, uint32_t subscription_id);
  Subscription* find_rival(const Subscriber& subscriber, const wire::Subscribe& request);
  Cursor* find_waiting_cursor(const Subscriber& subscriber, const wire::Subscribe& request);
  std::optional<wire::Error> check_limits(const Subscriber& subscriber, const wire::Subscribe& request);
  // Finds, makes or adopts the cursor, and moves it as asked. Null if the disk has no room for that.
  Cursor* prepare_cursor(const Subscriber& subscriber, const wire::Subscribe& request, Budget& budget);
  void confirm(Subscription& subscription, bool resumed);
  void refuse(const Subscriber& subscriber, uint32_t subscription_id, wire::Error error);
  void cancel(Subscription& subscription, wire::Error error, Now now);
  void finish_drain(Subscription& subscription, Now now);
  void end(Subscription& subscription, bool lost, Now now);

  store::Store& store_;
  const Settings& settings_;
  CursorSet& cursors_;
  Outbox& outbox_;
  messages::StorageStats& stats_;
  Gates gates_;
  Scheduler scheduler_;
  absl::flat_hash_map<int64_t, uint32_t> subscriptions_by_principal_;
  // The subscriptions that wait for the disk, by session and subscription ID.
  absl::flat_hash_map<std::pair<messages::SessionId, uint32_t>, Subscription*> confirming_;
  Duration paused_for_{};
  Instant last_dispatch_;  // In running time.
};

}  // namespace pssp::delivery
