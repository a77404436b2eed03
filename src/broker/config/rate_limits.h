#pragma once

#include <string>
#include <vector>

#include "broker/config/config.h"
#include "common/toml/table.h"

namespace pssp::config {

// The [[rate_limits]] entries.
std::vector<RateRule> read_rate_limits(const toml::Table& root, std::vector<std::string>& warnings);

}  // namespace pssp::config
