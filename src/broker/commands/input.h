#pragma once

#include <string>

#include "broker/config/config.h"

// What the commands read.
namespace pssp::commands {

// One line of standard input, which a terminal does not echo.
std::string read_password();

// Loads the file, and prints its warnings to standard error.
config::Config load_config(const std::string& path);

}  // namespace pssp::commands
