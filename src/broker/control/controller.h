#pragma once

#include <memory>
#include <string>

#include "broker/control/login/data_listeners.h"
#include "broker/control/management/management_listener.h"
#include "broker/control/metrics/metrics_listener.h"
#include "broker/control/reloader.h"
#include "broker/control/signals.h"

namespace pssp::control {

// How the control thread reaches the other threads. All of these outlive it.
struct Links {
  io::Doorbell& doorbell;  // The control thread's own.
  messages::CoreLinks& cores;
  messages::StorageLinks& storage;
  HashPool& hashes;
};

// The control thread: logins, management, metrics, signals, and the order of a stop. It owns their parts, and
// gives each what it needs of the others.
class Controller {
 public:
  // Binds every listener, or throws a Failure. Only tests pass `read_clock`, which then drives the timers.
  Controller(std::string config_path, Settings settings, io::Backend backend, const Links& links,
             const Signals& signals, const std::function<Instant()>& read_clock = {});

  // Takes turns until the broker has stopped.
  void run();

  // Waits for something to do, and does it. Returns false after a stop signal or a storage failure, once the
  // cores have stopped and the persistence thread has been told to.
  bool turn();

 private:
  Instant plan_wake_up();
  void take_signals();
  void apply(Reloaded reloaded);
  void begin_stop(const wire::Error& error);
  // Returns whether the stop is complete.
  bool advance_stop();
  std::optional<std::string> why_not_ready() const;
  std::string metrics_page() const;

  const Now started_ = Now::read();
  const Signals& signals_;
  HashPool& hashes_;
  Settings settings_;  // A reload replaces its contents, so no part keeps a reference into it between turns.
  std::unique_ptr<io::EventLoop> loop_;
  Deadlines deadlines_;
  Endings endings_;
  AddressCounts data_addresses_;
  Allowances allowances_;
  CoreClient cores_;
  StorageClient storage_;
  const PeerHost peer_host_{*loop_, deadlines_, endings_, settings_};
  DataListeners data_;
  ManagementListener management_;
  MetricsListener metrics_;
  Reloader reloader_;
  io::Watch signal_watch_;
  uint64_t reloads_ = 0;
  bool last_reload_failed_ = false;

  std::optional<wire::Error> stop_error_;  // Once the broker is stopping, what clients are told.
  Timer farewell_;  // While it is set, a stop waits for this thread's connections to close.
  bool storage_works_ = true;
  bool storage_told_to_stop_ = false;
};

}  // namespace pssp::control
