#pragma once

#include <functional>
#include <string>
#include <vector>

#include "broker/config/config.h"
#include "common/toml/table.h"

namespace pssp::config {

// The [[groups]] entries.
std::vector<Group> read_groups(const toml::Table& root);

// A warning for each entry whose name is in no service's allowed_share_groups and in no grant: a misspelt one
// would leave its group with the defaults, unnoticed. `granted_groups` is called only if that is in doubt.
std::vector<std::string> warn_of_unused_groups(
    const Config& config, const std::function<std::vector<std::string>()>& granted_groups);

}  // namespace pssp::config
