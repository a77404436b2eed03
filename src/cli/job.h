#pragma once

#include <string>

#include "pssp/subscription.h"

namespace pssp::cli {

// Runs `command` in /bin/sh, with the payload on standard input and the rest of the message in PSSP_
// variables, never in the command's text. Throws a Failure unless it exits with 0. Any thread may call it.
void run_job(const std::string& command, const Message& message);

}  // namespace pssp::cli
