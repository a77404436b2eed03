#pragma once

#include "broker/persistence/store/types.h"

namespace pssp::recovery {

// Where numbering goes on in a file that may lack its newest messages.
//
// Nothing in the file says how many there were, so the answer is read off the clock, as if five million had
// been stored every second since 2026 began. No broker keeps up with that, so it passes every number given so
// far, however often and from whichever file this was done before. It stays below 2^53 until 2082.
struct Leap {
  store::Offset offset = 0;
  bool is_clock_behind = false;  // It cannot be relied on, so the leap is a fixed one.
};

// `known_end` is past the last offset that is known to have been given, and `known_unix_ms` is a time that is
// known to have passed. Throws a Failure if no numbers would be left.
Leap plan_leap(store::Offset known_end, uint64_t known_unix_ms, uint64_t now_unix_ms);

}  // namespace pssp::recovery
