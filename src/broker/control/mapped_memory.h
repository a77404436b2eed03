#pragma once

#include <memory_resource>

namespace pssp::control {

// The upstream for pools of what the control thread keeps about each session. It maps large blocks apart from
// the heap, where they would lie among the logins of a storm and keep those pages resident. The part of a
// block that a pool has not yet used costs nothing. Any thread may use it, until the process ends.
std::pmr::memory_resource* mapped_memory();

// Such a pool, for one thread.
class MappedPool final : public std::pmr::unsynchronized_pool_resource {
 public:
  MappedPool() : unsynchronized_pool_resource(mapped_memory()) {}

 private:
  void do_deallocate(void* block, size_t bytes, size_t alignment) override;
};

}  // namespace pssp::control
