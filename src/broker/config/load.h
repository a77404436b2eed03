#pragma once

#include <string>
#include <vector>

#include "broker/config/config.h"

namespace pssp::config {

struct Loaded {
  Config config;
  std::vector<std::string> warnings;  // One printable line each.
};

// Reads and checks the file, and the keys and certificates that it names. It takes no lock and binds nothing,
// but may block on DNS. Throws a Failure that reads "FILE:LINE: KEY: problem and remedy" and holds no secret.
// Whether this machine has the configured CPUs is for plan_threads() in config/cpus.h to say.
Loaded load(const std::string& path);

// For a reload. Gives `next` the running value of each setting that only a restart can change, and returns
// the names of those that differed.
std::vector<std::string> keep_restart_settings(const Config& running, Config& next);

}  // namespace pssp::config
