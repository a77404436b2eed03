#pragma once

#include <string>
#include <vector>

#include "common/base/text.h"

namespace pssp::recovery {

// Lines for an operator, ready to print. Those beyond the limit are only counted.
class Findings {
 public:
  static constexpr size_t kMaxLines = 1000;

  template <typename... Pieces>
  void add(const Pieces&... pieces) {
    if (++count_ <= kMaxLines) lines_.push_back(concat(pieces...));
  }

  size_t count() const { return count_; }
  const std::vector<std::string>& lines() const { return lines_; }

 private:
  std::vector<std::string> lines_;
  size_t count_ = 0;
};

inline std::string describe_offsets(uint64_t first, uint64_t end) {
  return end - first == 1 ? concat("offset ", first) : concat("offsets ", first, " to ", end - 1);
}

}  // namespace pssp::recovery
