#pragma once

#include <string>

#include "pssp/subscription.h"

namespace pssp::cli {

// Runs `command` in /bin/sh, with the payload on standard input and the rest of the message in PSSP_
// variables, never in the command's text. Throws a Failure unless it exits with 0. Any thread may call it.
// The job has a session of its own, so that Ctrl-C at the terminal reaches only this program.
void run_job(const std::string& command, const Message& message);

// The same, and returns its standard output, of which there may be `max_bytes`.
std::string run_job_for_output(const std::string& command, const Message& message, size_t max_bytes);

}  // namespace pssp::cli
