#pragma once

#include <map>
#include <optional>
#include <string>

#include "broker/control/endings.h"
#include "broker/control/hash_pool.h"
#include "broker/control/sessions.h"
#include "broker/control/settings.h"
#include "broker/control/storage_client.h"
#include "broker/control/timers.h"
#include "common/io/event_loop.h"

namespace pssp::control {

// Totals since the start, apart from the gauges.
struct Figures {
  uint64_t pending_logins = 0;          // A gauge.
  uint64_t management_connections = 0;  // A gauge.
  uint64_t descriptor_limit = 0;        // A gauge.
  uint64_t accept_stalls = 0;
  uint64_t reloads = 0;
  bool last_reload_failed = false;
  // By "ok" or error code.
  std::map<std::string, uint64_t> management_requests{{"ok", 0}};
};

// What the parts of the control thread share. It outlives them all.
struct Context {
  Context(io::EventLoop& event_loop, Settings initial, messages::CoreLinks& cores,
          messages::StorageLinks& links, HashPool& hash_pool)
      : loop(event_loop),
        settings(std::move(initial)),
        hashes(hash_pool),
        sessions(cores, endings),
        storage(links, sessions),
        memory(cores.budget()) {}

  // A reload replaces it, so nothing keeps a reference from one turn to the next.
  const config::Config& config() const { return *settings.config; }
  Instant now() const { return loop.now(); }

  io::EventLoop& loop;
  Settings settings;
  HashPool& hashes;
  Timers timers;
  Endings endings;
  Sessions sessions;
  StorageClient storage;
  messages::MemoryAccount memory;
  size_t login_bytes = 0;  // What the logins have charged to it.
  Figures figures;
  const Now started = Now::read();
  std::optional<wire::Error> stop_error;            // Set once the broker is stopping: what clients are told.
  std::map<std::string, Instant> next_stats_audit;  // By service.
};

}  // namespace pssp::control
