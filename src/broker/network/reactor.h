#pragma once

#include <absl/container/flat_hash_set.h>

#include <queue>

#include "broker/network/core.h"
#include "broker/network/event_reader.h"
#include "broker/network/memory_guard.h"

namespace pssp::network {

// The inside of a Core: its connections, and the turn that serves them (docs/cores.md).
class Reactor {
 public:
  Reactor(size_t index, const io::LoopOptions& options, messages::CoreLinks& links,
          messages::CoreLink& storage, Duration stall_grace);

  void run();

 private:
  // A session that has to be attended once a route change is in force.
  using AwaitedChange = std::pair<ChangeNumber, messages::SessionId>;

  void turn();
  Instant next_deadline() const;
  // Runs `step` with a fresh work budget. It returns whether it has left work for the next turn.
  template <typename Step>
  void stage(Step step);

  // ---- Taking in

  bool take_events(EventReader& reader);
  bool take_orders();
  void adopt(std::unique_ptr<messages::Adopt> order);
  void cut(const messages::CutSessions& order);
  void change_grants(const messages::ChangeGrants& order);
  void inspect(const messages::InspectPrincipal& order);
  void stop(const messages::StopCore& order);

  // ---- Serving

  bool attend_those_due();
  void serve_touched();
  size_t senders_turn_bytes() const;
  void choose_senders();
  void file_away(Connection& connection);

  // ---- Once a second

  void report_stats();
  std::vector<messages::SlowSubscriber> find_slowest();
  void give_back_memory();

  // Null if it is gone.
  Connection* find(messages::SessionId id) const;

  messages::ControlLink& control_;
  messages::CoreLink& storage_link_;
  const std::unique_ptr<io::EventLoop> loop_;
  SessionParts parts_;
  EventReader answers_;
  EventReader events_;
  MemoryGuard memory_guard_;
  Agenda agenda_;
  Connections connections_;
  std::priority_queue<AwaitedChange, std::vector<AwaitedChange>, std::greater<>> awaited_changes_;
  absl::flat_hash_set<Connection*> laggards_;  // The candidates for CoreStats::slowest.

  Instant next_stats_;
  Instant last_stats_;
  Duration busy_time_{};
  bool work_remains_ = false;  // The next turn must not wait.
  bool stopping_ = false;
};

}  // namespace pssp::network
