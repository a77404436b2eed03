#include "common/base/glob.h"

#include <fnmatch.h>

#include <algorithm>

namespace pssp {

bool glob_matches(std::string_view pattern, std::string_view name) {
  std::string only_stars;
  for (const char character : pattern) {
    if (character != '*') only_stars += '\\';
    only_stars += character;
  }
  return fnmatch(only_stars.c_str(), std::string(name).c_str(), 0) == 0;
}

bool any_glob_matches(const std::vector<std::string>& patterns, std::string_view name) {
  return std::any_of(patterns.begin(), patterns.end(),
                     [name](const std::string& pattern) { return glob_matches(pattern, name); });
}

}  // namespace pssp
