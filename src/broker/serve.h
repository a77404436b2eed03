#pragma once

#include <string>

namespace pssp::broker {

// Runs the broker, in a process that has no other thread yet, and returns the exit status: 0 after
// SIGTERM or SIGINT, and 1 once storage has failed. Throws a Failure if it cannot start.
int serve(const std::string& config_path);

}  // namespace pssp::broker
