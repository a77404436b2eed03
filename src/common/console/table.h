#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Lays text out in columns. Cells must be printable.
namespace pssp::console {

inline constexpr size_t kAnyWidth = SIZE_MAX;

using Table = std::vector<std::vector<std::string>>;

// The first row is the heading. Nothing is cut off: a column that does not fit in `max_width` moves to a line
// of its own beneath each row, unless its cell is "-".
std::vector<std::string> format_table(const Table& rows, size_t max_width = kAnyWidth);

// Each row is a label and its text, which is wrapped at `max_width`.
std::vector<std::string> format_fields(const Table& fields, size_t max_width = kAnyWidth);

}  // namespace pssp::console
