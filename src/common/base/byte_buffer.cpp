#include "common/base/byte_buffer.h"

#include <algorithm>

namespace pssp {

void ByteBuffer::make_room(size_t bytes) {
  const size_t used = size();
  // Sliding only when it frees as much as it copies keeps appends amortised constant.
  if (used + bytes <= capacity_ && begin_ >= used) {
    std::memmove(storage_.get(), data(), used);
  } else {
    const size_t capacity = std::max({used + bytes, 2 * used, size_t{64}});
    auto storage = std::make_unique_for_overwrite<char[]>(capacity);
    if (used > 0) std::memcpy(storage.get(), data(), used);
    storage_ = std::move(storage);
    capacity_ = capacity;
  }
  begin_ = 0;
  end_ = used;
}

}  // namespace pssp
