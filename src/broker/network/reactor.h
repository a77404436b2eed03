#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <set>

#include "broker/network/connection.h"
#include "broker/network/core.h"

namespace pssp::network {

// The inside of a Core: its connections, and the turn that serves them.
class Reactor {
 public:
  // How long memory may be tight before those who hold most are evicted. Once it is spent, they are at once.
  static constexpr std::chrono::seconds kTightGrace{30};

  Reactor(size_t index, const io::LoopOptions& options, messages::CoreLinks& links,
          messages::CoreLink& storage);

  void run();

 private:
  void turn();
  // Both say whether more may be waiting.
  bool take_events();
  bool take_orders();
  void adopt(std::unique_ptr<messages::Adopt> order);
  void cut(const messages::CutSessions& order);
  void stop(const messages::StopCore& order);

  void attend_those_due();
  void serve_touched();
  void file_away(Connection& connection);
  void schedule(Connection& connection, Instant when);
  void enforce_budget();
  void report_stats();
  Instant next_deadline() const;

  const size_t cores_;
  messages::ControlLink& control_;
  messages::CoreLink& storage_link_;
  const std::unique_ptr<io::EventLoop> loop_;
  Resources resources_;
  Router router_;
  StorageFeed storage_;
  Surroundings surroundings_;

  absl::flat_hash_map<messages::SessionId, std::unique_ptr<Connection>> connections_;
  std::vector<Connection*> waiting_;  // Attended every turn.
  // A connection's entry is never later than its deadline, and is moved on only when it expires, so that
  // traffic costs the timers nothing.
  std::set<std::pair<Instant, Connection*>> timers_;
  absl::flat_hash_set<Connection*> laggards_;  // Candidates for CoreStats::slowest.

  Instant tight_since_ = kNever;
  Instant next_eviction_;
  Instant next_stats_;
  Duration busy_time_{};
  bool input_remains_ = false;
  bool stopping_ = false;
};

}  // namespace pssp::network
