#pragma once

#include <string>

namespace pssp::commands {

// Makes the checks that `serve` makes of its configuration, and says what would run. It takes no lock and
// binds nothing.
void check_config(const std::string& config_path);

}  // namespace pssp::commands
