#pragma once

#include <memory>
#include <string>

#include "broker/control/login/data_listeners.h"
#include "broker/control/management/management_listener.h"
#include "broker/control/metrics/metrics_listener.h"
#include "broker/control/reloader.h"
#include "broker/control/signals.h"

namespace pssp::control {

// The control thread's ways to the other threads. They outlive it.
struct Links {
  io::Doorbell& doorbell;  // Its own.
  messages::CoreLinks& cores;
  messages::StorageLinks& storage;
  HashPool& hashes;
};

// The control thread: logins, management, metrics, signals, and the order of a stop.
class Controller {
 public:
  // Binds every listener. Throws a Failure.
  Controller(std::string config_path, Settings settings, io::Backend backend, const Links& links,
             const Signals& signals);

  // Returns after a stop signal or a storage failure, once the cores have stopped and the persistence thread
  // has been told to.
  void run();

 private:
  void turn();
  Instant next_deadline() const;
  void take_signals();
  void apply(Reloaded reloaded);
  void begin_stop(wire::Error error);
  bool advance_stop();

  const Signals& signals_;
  std::unique_ptr<io::EventLoop> loop_;
  Context context_;
  DataListeners data_;
  ManagementListener management_;
  MetricsListener metrics_;
  Reloader reloader_;
  io::Watch signal_watch_;
  Timer farewell_;  // While it is set, a stop waits for this thread's own connections to close.
  bool storage_works_ = true;
  bool storage_told_to_stop_ = false;
};

}  // namespace pssp::control
