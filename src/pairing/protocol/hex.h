#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/base/encoding.h"

// Nostr's hex is lower case and of a fixed length. These work in place, so that a secret leaves no copy.
namespace pssp::pairing {

// False unless `text` is exactly two lower-case digits for each byte of `bytes`.
inline bool read_hex(std::string_view text, std::span<uint8_t> bytes) {
  if (text.size() != 2 * bytes.size() || text.find_first_not_of("0123456789abcdef") != text.npos)
    return false;
  const auto digit = [](char c) { return (c & 0x0f) + 9 * (c >> 6); };
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = digit(text[2 * i]) << 4 | digit(text[2 * i + 1]);
  return true;
}

template <size_t Size>
std::optional<std::array<uint8_t, Size>> parse_hex(std::string_view text) {
  std::array<uint8_t, Size> bytes{};
  return read_hex(text, bytes) ? std::optional(bytes) : std::nullopt;
}

template <size_t Size>
std::string hex(const std::array<uint8_t, Size>& bytes) {
  return to_hex(as_view(bytes));
}

}  // namespace pssp::pairing
