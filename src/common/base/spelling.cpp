#include "common/base/spelling.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace pssp {
namespace {

// Levenshtein's, ignoring case.
size_t edit_distance(std::string_view typed, std::string_view known) {
  std::vector<size_t> row(known.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char character : typed) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const bool is_same = std::tolower(character) == std::tolower(static_cast<unsigned char>(known[i - 1]));
      const size_t replaced = diagonal + (is_same ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// A name often ends in its unit, which people leave out or replace: max_age or max_age_days for
// max_age_seconds.
std::string_view without_unit(std::string_view name) {
  for (const std::string_view unit :
       {"_bytes", "_kib", "_kb", "_mib", "_mb", "_gib", "_gb", "_size", "_microseconds", "_milliseconds",
        "_ms", "_seconds", "_secs", "_minutes", "_hours", "_days"}) {
    if (name.ends_with(unit)) return name.substr(0, name.size() - unit.size());
  }
  return name;
}

}  // namespace

std::optional<std::string_view> likely_meant(std::string_view typed,
                                             std::span<const std::string_view> known) {
  std::optional<std::string_view> nearest;
  size_t least = SIZE_MAX;
  for (const std::string_view name : known) {
    const bool has_same_stem = edit_distance(without_unit(typed), without_unit(name)) == 0;
    const size_t distance = has_same_stem ? 0 : edit_distance(typed, name);
    if (distance >= least || distance > std::max(typed.size(), name.size()) / 2) continue;
    nearest = name;
    least = distance;
  }
  return nearest;
}

}  // namespace pssp
