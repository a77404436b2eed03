#pragma once

#include "client/link.h"

// The descriptors and signal settings that the command inherits, which may be anything.
namespace pssp::cli {

// Call it first. A closed standard stream stays unusable, but its number is no longer free for a socket.
void tame_inherited_state();

// Throws a Failure if standard output is closed, or not open for writing.
void require_output();

// Whether standard output is a pipe or terminal with nobody at its other end.
bool output_is_abandoned();
// Waits for that, or for the signal.
void wait_for_abandoned_output(const client::Signal& signal);

// True if standard input can be read, and false at the deadline or once the signal is raised.
bool wait_for_input(Instant deadline, const client::Signal& signal);

}  // namespace pssp::cli
