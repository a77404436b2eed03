#include "common/crypto/identifiers.h"

#include <algorithm>

#include "common/base/encoding.h"
#include "common/crypto/primitives.h"

namespace pssp::crypto {

std::string random_uuid() {
  std::string bytes = random_bytes(16);
  bytes[6] = static_cast<char>((bytes[6] & 0x0f) | 0x40);  // Version 4.
  bytes[8] = static_cast<char>((bytes[8] & 0x3f) | 0x80);  // RFC 9562's variant.
  std::string text = to_hex(bytes);
  for (const size_t position : {8, 13, 18, 23}) text.insert(position, 1, '-');
  return text;
}

bool is_uuid(std::string_view text) {
  constexpr std::string_view kShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return std::equal(text.begin(), text.end(), kShape.begin(), kShape.end(), [](char given, char expected) {
    return expected == '-' ? given == '-' : (given >= '0' && given <= '9') || (given >= 'a' && given <= 'f');
  });
}

bool is_url_safe(std::string_view text, size_t min, size_t max) {
  return text.size() >= min && text.size() <= max && std::all_of(text.begin(), text.end(), [](char each) {
           return (each >= '0' && each <= '9') || (each >= 'a' && each <= 'z') ||
                  (each >= 'A' && each <= 'Z') || each == '_' || each == '-';
         });
}

}  // namespace pssp::crypto
