#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "pssp/client.h"

namespace pssp::cli {

// "pssp: <text>" on standard error.
void say(std::string_view text);

// One line: what went wrong, the protocol's code, and what to check.
std::string describe(const std::exception& error);

// Options that remark on reconnects and on the errors that the command goes on after. Those that end it
// are left to the call that throws them, so that each is printed once.
ClientOptions reporting_options();

}  // namespace pssp::cli
