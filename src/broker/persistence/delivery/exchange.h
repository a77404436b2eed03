#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "broker/persistence/delivery/cursor_set.h"
#include "broker/persistence/delivery/dispatcher.h"

namespace pssp::delivery {

// Subscriptions from start to end: it gives each its cursor, and applies its commands and its timeouts.
class Exchange {
 public:
  // All of these outlive the exchange.
  Exchange(store::Store& store, const Settings& settings, CursorSet& cursors, Dispatcher& dispatcher,
           Outbox& outbox, messages::StorageStats& stats);

  // After a reload.
  void reconfigure();

  // ---- A session's commands

  // The answer, and the first delivery, wait until the subscription's cursor is on disk. Null if it is
  // refused.
  Subscription* subscribe(Session& session, const wire::Subscribe& request, Now now, Budget& budget);

  void apply(Session& session, const messages::Unsubscribe& command, Now now);
  void apply(Session& session, const messages::Ack& command, Now now);
  void apply(Session& session, const messages::Nack& command, Now now);
  void apply(Session& session, const messages::Wait& command, Now now);
  void apply(Session& session, const messages::Credit& command, Now now);
  void apply(Session& session, const messages::ReadingPaused& command, Now now);

  // ---- For whoever answers the session itself, or has something to send ahead of the cursor

  struct Opened {
    Subscription* subscription;
    bool resumed;  // Its cursor existed already.
  };
  // As subscribe(), but the session is told nothing. An answer that the caller passes to
  // Outbox::send_when_durable() straight away is ahead of the first delivery.
  wire::OrError<Opened> open(Session& session, const wire::Subscribe& request, Now now, Budget& budget);
  // Ends it at once, and tells the session nothing. With `forget`, a broadcast cursor is deleted.
  void close(Subscription& subscription, bool forget, Now now);

  // The subscription gets nothing until each hold has been released.
  void hold(Subscription& subscription);
  void release(Subscription& subscription);

  bool has_credit(const Session& session) const { return dispatcher_.gates().has_credit(session); }
  uint64_t least_delivery_cost() const { return dispatcher_.gates().least_delivery_cost(); }
  // The window of the session's courier has room again.
  void resume(Session& session) { scheduler_.resume(session); }
  // Acknowledges a message that went out on an earlier connection, and has not been sent again.
  void settle(store::CursorId id, Offset offset);

  // ---- The end of a session, and timers

  // With `lost`, what the session had not answered counts as failed.
  void end_all(Session& session, bool lost, Now now);

  // Times members out, and ends delays. Call it only when every answer that has arrived has been applied, so
  // that a slow sync times nobody out.
  void run_timers(Now now, Budget& budget);

  // ---- Changes to cursors from elsewhere

  // The cursor's progress changed: it is saved soon, and may have something to send.
  void touch(Cursor& cursor);
  // The same for a change that is saved already.
  void wake(Cursor& cursor);
  // Where `position` is for this cursor, within what `owner` (null for a group) may see.
  Offset locate(Cursor* cursor, const wire::Position& position, const auth::PackedPrincipal* owner) {
    return locate(cursor, cursor->key().filter, position, owner);
  }
  // Once the transaction has committed, the cursor is gone and its subscriptions have been told so.
  void erase(store::Transaction& transaction, Cursor& cursor, Now now);

 private:
  Subscription* find(Session& session, uint32_t subscription_id);
  Subscription* find_rival(const Session& session, const wire::Subscribe& request);
  Cursor* find_waiting_cursor(const Session& session, const wire::Subscribe& request);
  std::optional<wire::Error> check_limits(const Session& session, const wire::Subscribe& request);
  wire::OrError<Offset> locate_end(const wire::Position& until, Now now);
  Offset locate(Cursor* cursor, std::string_view filter, const wire::Position& position,
                const auth::PackedPrincipal* owner);
  // Finds, makes or adopts the cursor, and moves it as asked.
  wire::OrError<Cursor*> prepare_cursor(const Session& session, const wire::Subscribe& request,
                                        Budget& budget);
  void start_when_durable(Subscription& subscription);
  void review(Subscription& subscription);
  void finish_answer(Subscription& subscription, Now now);
  void time_out(Subscription& member, Now now, Budget& budget);
  void refuse(const Session& session, uint32_t subscription_id, wire::Error error);
  void cancel(Subscription& subscription, wire::Error error, Now now);
  void finish_drain(Subscription& subscription, Now now);
  void end(Subscription& subscription, std::optional<FailureReason> failure, Now now);

  store::Store& store_;
  const Settings& settings_;
  CursorSet& cursors_;
  Outbox& outbox_;
  messages::StorageStats& stats_;
  Dispatcher& dispatcher_;
  Scheduler& scheduler_;
  absl::flat_hash_map<int64_t, uint32_t> subscriptions_by_principal_;
  // The subscriptions that wait for the disk, by session and subscription ID.
  absl::flat_hash_map<std::pair<messages::SessionId, uint32_t>, Subscription*> confirming_;
};

}  // namespace pssp::delivery
