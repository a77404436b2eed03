#pragma once

#include <string>

#include "broker/config/config.h"

// What the commands read.
namespace pssp::commands {

// One line of standard input, which a terminal does not echo.
std::string read_password();

// Loads the file, and remarks on its warnings.
config::Config load_config(const std::string& path);

}  // namespace pssp::commands
