#pragma once

#include <memory_resource>

namespace pssp::control {

// The upstream for pools of what the control thread keeps about each session. It maps large blocks apart from
// the heap, where they would lie among the logins of a storm and keep those pages resident. The part of a
// block that a pool has not yet used costs nothing. Any thread may use it, until the process ends.
std::pmr::memory_resource* mapped_memory();

}  // namespace pssp::control
