#pragma once

#include "common/wire/error.h"

namespace pssp::persistence {

// The answer to a request whose commit found no room.
inline wire::Error disk_full_error() {
  return wire::make_error(wire::code::kStorageFull, "the broker's disk is full");
}

}  // namespace pssp::persistence
