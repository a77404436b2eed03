#pragma once

#include <cstdlib>
#include <memory>
#include <string>

#include "common/base/byte_buffer.h"
#include "common/base/file.h"

namespace pssp::bench {

// The quickest way to make bytes durable: direct writes over blocks that have been written before. It goes
// round one nameless file, and nothing can be read back.
class Journal {
 public:
  explicit Journal(const std::string& directory);

  void add(std::string_view bytes) { gathered_.append(bytes); }
  // Returns when all that was added is on disk.
  void sync();

 private:
  void write_blocks(size_t bytes);

  UniqueFd file_;
  std::unique_ptr<char, decltype(&std::free)> blocks_;
  ByteBuffer gathered_;
  uint64_t position_ = 0;
};

}  // namespace pssp::bench
