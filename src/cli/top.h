#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/console/table.h"
#include "pssp/management.h"

namespace pssp::cli {

struct TopFlags {
  uint32_t interval_ms = 1000;
  uint64_t count = 0;  // Screens; 0 for no end.
};

// One screen from two results of `stats`. Rates cover the time between them, or the broker's whole life if
// `previous` is empty or from before a restart.
std::vector<std::string> render_top(const json::Object& previous, const json::Object& current,
                                    size_t max_width = console::kAnyWidth);

void top(const ManagementOptions& options, const TopFlags& flags);

}  // namespace pssp::cli
