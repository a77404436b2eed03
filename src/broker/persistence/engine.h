#pragma once

#include <memory>
#include <optional>
#include <span>

#include "broker/messages/memory_budget.h"
#include "broker/persistence/commands.h"
#include "broker/persistence/erasure/sweeper.h"
#include "broker/persistence/ingest.h"
#include "broker/persistence/manager.h"
#include "broker/persistence/upkeep.h"

namespace pssp::persistence {

// Everything that the persistence thread does, without the thread and without a clock: each turn takes what
// is in the pipes and what the disk has finished, and fills the pipes again. So the offline commands and a
// seeded simulation run the same code as the broker.
//
// Any method may throw store::StorageError, and only destruction may follow. A full disk is answered, not
// thrown.
class Engine {
 public:
  // Opens and recovers the database. The caller holds its store::Lock. The links and the budget outlive this.
  Engine(delivery::Settings settings, messages::StorageLinks& links, messages::MemoryBudget& memory, Now now,
         const store::Options& options = {});

  // For a broker, as against an offline command.
  void start_serving();

  // It never waits for the log, and does about a millisecond of work at most, apart from storing one commit.
  void turn(Now now);
  // When the next turn is due even if no pipe and no disk rings the doorbell.
  Instant next_deadline() const;
  // The process did not run for this long, so nobody is blamed for that time.
  void allow_for_pause(Duration pause) { dispatcher_.allow_for_pause(pause); }

  bool was_told_to_stop() const { return is_stopping_; }
  // Stores what is still in the pipes, saves the acknowledgements and closes the database cleanly.
  void stop(Now now);

  // Carries out and audits any request but a WakeOperation, whose answer may have to wait. The result must
  // not be made known before the committer says that it is durable.
  messages::Done manage(const messages::Manage& request, Now now) { return manager_.manage(request, now); }

  messages::StorageStats& stats();
  store::Store& store() { return store_; }
  delivery::CursorSet& cursors() { return cursors_; }

 private:
  std::unique_ptr<push::Notifier> make_notifier();
  void on_stored(std::span<const store::Posting> postings);

  // ---- The parts of a turn
  void take_finished_io();
  void take_input(store::Budget& budget);
  void deliver(store::Budget& budget);
  void take_requests(store::Budget& budget);
  void keep_up(store::Budget& budget);
  void keep_up_files();
  void end_turn();

  void handle(const messages::ControlRequest& request, store::Budget& budget);
  void reply_when_durable(messages::ControlReply reply);
  bool save_progress();

  delivery::Settings settings_;
  messages::StorageLinks& links_;
  messages::MemoryAccount memory_;
  size_t charged_bytes_ = 0;  // For the rows that only the cores still hold.
  Now now_;
  messages::StorageStats stats_;
  size_t stored_in_turn_ = 0;
  size_t next_core_ = 0;
  bool has_publishes_left_ = false;
  bool has_requests_left_ = false;
  bool is_stopping_ = false;
  std::deque<messages::ControlReply> replies_;  // They wait for the committer.

  store::Store store_;
  delivery::Outbox outbox_{links_.cores, store_.committer};
  delivery::CursorSet cursors_{store_, settings_, now_};
  delivery::Dispatcher dispatcher_{store_.log.topics(), cursors_, outbox_, stats_, now_};
  delivery::Exchange exchange_{store_, settings_, cursors_, dispatcher_, outbox_, stats_};
  delivery::DeadLetters letters_{store_, cursors_, exchange_, stats_};
  delivery::Retention retention_{store_, settings_, cursors_, exchange_, letters_, stats_};
  erasure::Sweeper sweeper_{store_, cursors_, exchange_, stats_};
  std::unique_ptr<push::Notifier> push_ = make_notifier();  // Null while push is off.
  Presence presence_;
  retained::Values values_{store_, settings_, now_};
  retained::Sender sender_{exchange_, dispatcher_, outbox_};
  retained::Walks walks_{store_, values_, sender_, exchange_, outbox_};
  retained::Relay relay_{values_, sender_, cursors_, outbox_};
  MqttSaver mqtt_saver_{store_, cursors_};
  MqttSessions mqtt_{
      {store_, cursors_, exchange_, outbox_, walks_, mqtt_saver_, stats_}, relay_, settings_, now_};
  Sessions sessions_{store_, settings_, exchange_, outbox_, presence_, walks_, mqtt_};
  Commands commands_{sessions_, exchange_, outbox_, walks_, mqtt_, push_.get()};
  Ingest ingest_{
      {store_, retention_, letters_, sessions_, presence_, values_, relay_, mqtt_.wills(), outbox_, stats_},
      settings_,
      now_,
      [this](auto postings) { on_stored(postings); }};
  recovery::Backup backup_{store_, [this] { save_progress(); }};
  Manager manager_{{store_, settings_, cursors_, exchange_, sessions_, push_.get(), backup_, stats_},
                   [this](messages::Done done) { reply_when_durable(std::move(done)); }};
  Upkeep upkeep_{store_, settings_, cursors_, exchange_, ingest_, stats_};
};

}  // namespace pssp::persistence
