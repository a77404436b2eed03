#pragma once

#include <string>
#include <vector>

#include "broker/config/config.h"
#include "common/toml/table.h"

namespace pssp::config {

// The [retention] table, with its [[retention.rules]].
Retention read_retention(const toml::Table& table, const Limits& limits, std::vector<std::string>& warnings);

}  // namespace pssp::config
