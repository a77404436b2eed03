#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pssp {

// In `pattern`, `*` stands for zero or more characters, and nothing else is special.
bool glob_matches(std::string_view pattern, std::string_view name);
bool any_glob_matches(const std::vector<std::string>& patterns, std::string_view name);

}  // namespace pssp
