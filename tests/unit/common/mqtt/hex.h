#pragma once

#include <string>

#include "common/base/encoding.h"

namespace pssp::mqtt {

// Hexadecimal digits, with spaces wherever they help.
inline std::string bytes(std::string digits) {
  std::erase(digits, ' ');
  return from_hex(digits).value();
}

}  // namespace pssp::mqtt
