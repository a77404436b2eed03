#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace pssp {

namespace detail {
inline void append_piece(std::string& out, std::string_view piece) {
  out += piece;
}
inline void append_piece(std::string& out, char piece) {
  out += piece;
}
void append_piece(std::string& out, std::integral auto piece) {
  out += std::to_string(piece);
}
}  // namespace detail

// Joins strings, characters and integers.
template <typename... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string out;
  (detail::append_piece(out, pieces), ...);
  return out;
}

bool is_valid_utf8(std::string_view text);

// Whether valid UTF-8 holds a C0 or C1 control character, or DEL.
bool has_control_character(std::string_view text);

// Makes somebody else's text safe for a terminal or a log line: control characters, backslashes and
// invalid UTF-8 become escapes, and what follows `max_bytes` becomes "...".
std::string printable(std::string_view text, size_t max_bytes = 600);

// Without ASCII white space at either end.
std::string_view trim(std::string_view text);

// Decimal digits and nothing else.
std::optional<uint64_t> parse_unsigned(std::string_view text);

}  // namespace pssp
