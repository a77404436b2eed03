#pragma once

#include <string>

namespace pssp::commands {

// Reports on the machine, in comments, and ends with a [runtime] table that suits it, so the whole output is
// TOML. Without a configuration, the defaults and the current folder's disk are examined.
void doctor(const std::string& config_path);

}  // namespace pssp::commands
