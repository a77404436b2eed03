#pragma once

#include <functional>
#include <string>

#include "pairing/commands/relays.h"
#include "pairing/commands/terminal.h"

// Each runs a connected session to its end, asking the person on the way, and throws a Failure that names
// the cause unless it ended well.
namespace pssp::pairing::commands {

// Returns whether the target confirmed that it has stored the payload. `description` is safe to print.
bool run_source(Source& source, const std::string& description, Relays& relays, Terminal& terminal);

// `store` is called at most once, after both users have agreed, and throws a Failure if it cannot.
void run_target(Target& target, const std::function<void(const Payload&)>& store, Relays& relays,
                Terminal& terminal);

}  // namespace pssp::pairing::commands
