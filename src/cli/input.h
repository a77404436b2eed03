#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/byte_buffer.h"

namespace pssp::cli {

// Standard input, in pieces of bounded size. Every function throws a Failure.
class InputReader {
 public:
  explicit InputReader(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Reads once, which blocks unless wait_for_input() has said that it will not.
  void fill();
  bool has_ended() const { return has_ended_; }
  // The next line that has been read, without its newline, and valid until the next call.
  std::optional<std::string_view> take_line();
  // How many lines have been read, or begun, and not taken.
  size_t lines_held() const;
  // Reads to the end.
  std::string_view rest();

 private:
  size_t max_bytes_;
  ByteBuffer buffer_;
  size_t searched_ = 0;  // So many of the buffer's first bytes hold no newline.
  bool has_ended_ = false;
};

// A whole file, or standard input for "-".
std::string read_payload(const std::string& path, size_t max_bytes);

}  // namespace pssp::cli
