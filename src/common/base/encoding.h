#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pssp {

// Lower case.
std::string to_hex(std::string_view bytes);
// Either case.
std::optional<std::string> from_hex(std::string_view text);

// The standard alphabet, padded.
std::string to_base64(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

// The URL alphabet. It is written without padding, and read with or without.
std::string to_base64url(std::string_view bytes);
std::optional<std::string> from_base64url(std::string_view text);

}  // namespace pssp
