#pragma once

#include "bench/load/options.h"
#include "common/base/json.h"

// Each returns its report (docs/performance.md), or throws a Failure.
namespace pssp::bench {

json::Object run_flow(const Options& options);
json::Object run_connections(const Options& options);
json::Object run_provision(const Options& options);
json::Object run_replay(const Options& options);
json::Object run_disk(const Options& options);
// Serves until the process is ended.
[[noreturn]] void run_relay(const Options& options);

}  // namespace pssp::bench
