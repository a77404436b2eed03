#pragma once

#include <string>
#include <string_view>

// The identifiers that the broker and the gateway share.
namespace pssp::crypto {

// In lower case, with hyphens.
std::string random_uuid();
bool is_uuid(std::string_view text);

// Whether it has between `min` and `max` of A-Z a-z 0-9 _ and -.
bool is_url_safe(std::string_view text, size_t min, size_t max);

}  // namespace pssp::crypto
