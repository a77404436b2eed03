#include "common/base/text.h"

#include <charconv>

#include "common/base/encoding.h"

namespace pssp {
namespace {

// U+202A to U+202E and U+2066 to U+2069 can turn the rest of a line round, beyond the text that has them.
bool sets_direction(std::string_view character) {
  return (character >= "\xe2\x80\xaa" && character <= "\xe2\x80\xae") ||
         (character >= "\xe2\x81\xa6" && character <= "\xe2\x81\xa9");
}

// The length of the character that starts `text`, if it is valid and cannot steer a terminal; else 0.
size_t printable_character_bytes(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t bytes = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  const std::string_view character = text.substr(0, bytes);
  if (lead >= 0x80 && (!is_valid_utf8(character) || sets_direction(character))) return 0;
  return has_control_character(character) ? 0 : bytes;
}

}  // namespace

bool has_control_character(std::string_view text) {
  uint8_t previous = 0;
  for (const char character : text) {
    const auto byte = static_cast<uint8_t>(character);
    if (byte < 0x20 || byte == 0x7f || (previous == 0xc2 && byte < 0xa0)) return true;
    previous = byte;
  }
  return false;
}

std::string printable(std::string_view text, size_t max_bytes) {
  std::string out;
  for (size_t at = 0; at < text.size();) {
    if (at >= max_bytes) return out + "...";
    const size_t bytes = printable_character_bytes(text.substr(at));
    if (text[at] == '\\') {
      out += "\\\\";
    } else if (text[at] == '\n') {
      out += "\\n";
    } else if (bytes == 0) {
      out += "\\x" + to_hex(text.substr(at, 1));
    } else {
      out += text.substr(at, bytes);
    }
    at += bytes == 0 ? 1 : bytes;
  }
  return out;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\f\v";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::optional<uint64_t> parse_unsigned(std::string_view text) {
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace pssp
