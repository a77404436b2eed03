#pragma once

#include <map>
#include <string>

#include "broker/control/core_client.h"
#include "broker/control/storage_client.h"

namespace pssp::control {

// The control thread's own figures, at the moment of a scrape.
struct ControlFigures {
  uint64_t started_unix_ms = 0;
  bool is_ready = false;
  bool last_reload_failed = false;
  uint64_t pending_logins = 0;
  uint64_t management_connections = 0;
  uint64_t descriptor_limit = 0;
  uint64_t light_hashes_waiting = 0;
  uint64_t heavy_hashes_waiting = 0;

  // Totals since the start.
  Duration busy_time{};
  uint64_t accept_stalls = 0;
  uint64_t reloads = 0;
  std::map<std::string, uint64_t> management_requests;  // By "ok" or error code.
};

// Prometheus's text format (docs/monitoring.md). The other threads' figures are those that they last
// reported.
std::string render_metrics(const config::Config& config, const ControlFigures& figures,
                           const Endings& endings, const CoreClient& cores, const StorageClient& storage);

}  // namespace pssp::control
