#pragma once

#include <absl/strings/string_view.h>

#include <string_view>

namespace pssp {

// Where Abseil has a string_view of its own, it hashes the standard one twice.
inline absl::string_view for_hashing(std::string_view text) {
  return {text.data(), text.size()};
}

}  // namespace pssp
