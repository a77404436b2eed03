#pragma once

#include <vector>

#include "common/base/byte_buffer.h"

namespace pssp::io {

// One thread's spare buffers, so that a busy connection allocates nothing and an idle one holds nothing.
class BufferPool {
 public:
  static constexpr size_t kMaxSpareBytes = 8 * kMiB;
  static constexpr size_t kMaxBufferBytes = 2 * kMiB;

  // Returns an empty buffer: the most recently used, which is the likeliest to be in the cache.
  ByteBuffer take() {
    if (spares_.empty()) return {};
    ByteBuffer buffer = std::move(spares_.back());
    spares_.pop_back();
    spare_bytes_ -= buffer.capacity();
    return buffer;
  }

  // Leaves `buffer` without memory.
  void recycle(ByteBuffer& buffer) {
    const size_t bytes = buffer.capacity();
    if (bytes == 0) return;
    ByteBuffer spare = std::move(buffer);
    if (bytes > kMaxBufferBytes || spare_bytes_ + bytes > kMaxSpareBytes) return;
    spare.clear();
    spare_bytes_ += bytes;
    spares_.push_back(std::move(spare));
  }

  size_t spare_bytes() const { return spare_bytes_; }

  // Frees the spares.
  void clear() {
    spares_ = std::vector<ByteBuffer>();
    spare_bytes_ = 0;
  }

 private:
  std::vector<ByteBuffer> spares_;
  size_t spare_bytes_ = 0;
};

}  // namespace pssp::io
