// A test program that leaves something out exits with the status that Meson reports as SKIP, never as OK.
#pragma once

#include <string>

namespace pssp::test {

// Records that a test, or a part of one, cannot run on this machine. Main thread only.
void note_skipped(const std::string& reason);

// Prints each reason once, and returns whether there was any.
bool report_skipped();

}  // namespace pssp::test
