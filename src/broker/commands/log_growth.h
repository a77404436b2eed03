#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace pssp::commands {

struct LogGrowth {
  double bytes_per_day = 0;
  std::chrono::seconds measured_over{};
};

// How fast messages were stored in about the last day, or nothing if the folder has none. It reads only the
// headers in the log's files, since a running broker keeps its database to itself.
std::optional<LogGrowth> measure_log_growth(const std::string& folder, uint64_t now_unix_us);

}  // namespace pssp::commands
