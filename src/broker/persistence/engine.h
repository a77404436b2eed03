#pragma once

#include <memory>
#include <span>
#include <vector>

#include "broker/persistence/directory.h"
#include "broker/persistence/ingest.h"
#include "broker/persistence/operations.h"
#include "broker/persistence/push/service.h"
#include "broker/persistence/upkeep.h"

namespace pssp::persistence {

// Everything that the persistence thread owns, without the thread: it takes messages and the time, and leaves
// its answers in outbox() and replies(). So the offline commands and a seeded simulation run the same code as
// the broker.
//
// Any method may throw store::StorageError. After that, nothing in the outbox may be sent, and only
// destruction may follow. A full disk is answered, and not thrown.
class Engine {
 public:
  // Opens and recovers the database. The caller holds its store::Lock.
  Engine(std::shared_ptr<const config::Config> config, messages::StorageLinks& links, Now now,
         const store::Options& options = {});

  // For a broker, as against an offline command.
  void start_serving();

  // ---- One turn, in this order. dispatch() may come at any point after finish_commands().

  void apply(const messages::Command& command, Now now);
  // Nothing in the outbox may be sent between apply() and this.
  void finish_commands(Now now) {
    store::Budget budget(kTurnOperations);
    exchange_.run_timers(now, budget);
    exchange_.confirm_subscriptions(now);
  }
  void commit(std::span<const messages::PublishBatch> batches, Now now);
  void dispatch(Now now) {
    store::Budget budget(kTurnOperations, kTurnBytes);
    exchange_.dispatch(now, budget);
  }
  void handle(const messages::ControlRequest& request, Now now);
  void keep_up(Now now);

  // When the next turn is due even without input.
  Instant next_deadline() const;
  Instant next_dispatch() const { return exchange_.next_deadline(); }

  // Saves the acknowledgements and closes the log cleanly.
  void stop(Now now);

  delivery::Outbox& outbox() { return outbox_; }
  std::vector<messages::ControlReply>& replies() { return replies_; }
  messages::StorageStats& stats();
  store::Store& store() { return store_; }
  delivery::CursorSet& cursors() { return exchange_.cursors(); }

  // Carries out and audits any request but a WakeOperation, whose answer may have to wait.
  messages::Done manage(const messages::Manage& request, Now now);

 private:
  static constexpr int64_t kTurnOperations = 16'384;
  static constexpr int64_t kTurnBytes = 2 * kMiB;

  void start_push(Now now);
  void save_progress();
  void respond(Session& session, const wire::Request& request, Now now);
  wire::Outcome perform(Session& session, const json::Object& request, Now now);
  void handle_wake_operation(messages::Ticket ticket, const messages::WakeOperation& operation, Now now);
  messages::Done perform(const messages::Manage& request, const store::AuditEntry& entry, Now now);

  store::Store store_;
  delivery::Outbox outbox_;
  std::vector<messages::ControlReply> replies_;
  messages::StorageStats stats_;
  delivery::Exchange exchange_;
  delivery::Retention retention_{store_, exchange_, stats_};
  Presence presence_{store_};
  Sessions sessions_{store_, exchange_, outbox_, presence_};
  Ingest ingest_{store_, exchange_, retention_, sessions_, presence_, outbox_, stats_};
  Directory directory_{store_, exchange_, sessions_};
  recovery::Backup backup_{store_.database, [this] { save_progress(); }};
  Operations operations_{store_, exchange_, backup_};
  Upkeep upkeep_{store_, exchange_, retention_, ingest_, stats_};
  std::optional<push::Service> push_;
};

}  // namespace pssp::persistence
