#include "broker/control/mapped_memory.h"

#include <absl/base/config.h>
#include <sys/mman.h>

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

#include <new>

#include "common/base/bytes.h"

namespace pssp::control {
namespace {

class MappedMemory final : public std::pmr::memory_resource {
  // Smaller blocks come from the heap, since a mapping takes whole pages.
  static constexpr size_t kLeastMappedBytes = 16 * kKiB;

  void* do_allocate(size_t bytes, size_t alignment) override {
    if (bytes < kLeastMappedBytes) return std::pmr::new_delete_resource()->allocate(bytes, alignment);
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    return block;
  }

  void do_deallocate(void* block, size_t bytes, size_t alignment) override {
    if (bytes < kLeastMappedBytes)
      return std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
    munmap(block, bytes);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

std::pmr::memory_resource* mapped_memory() {
  static MappedMemory memory;
  return &memory;
}

void MappedPool::do_deallocate(void* block, size_t bytes, size_t alignment) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  // Abseil's trees free their nodes with the unused slots still poisoned.
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
#endif
  unsynchronized_pool_resource::do_deallocate(block, bytes, alignment);
}

}  // namespace pssp::control
