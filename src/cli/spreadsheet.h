#pragma once

#include <string>
#include <string_view>
#include <vector>

// CSV, as spreadsheets save and open it.
namespace pssp::cli {

inline constexpr size_t kMaxSheetColumns = 256;

struct Sheet {
  struct Row {
    size_t number = 0;               // As a spreadsheet shows it, from 1.
    std::vector<std::string> cells;  // Trimmed, and without the empty ones at the end.
  };

  std::vector<Row> rows;  // Without the empty ones.
  std::string problem;    // Unless it is empty: why `rows` stops early, and at which row.
};

// `text` is UTF-8. A cell that text_cell() wrote reads as its text.
Sheet parse_csv(std::string_view text, char delimiter, size_t max_rows);

// A cell that a spreadsheet shows as this very text. Plain or quoted, 007 would open as 7, 1-2 as a date and
// -x as a formula. The text has no double quote.
std::string text_cell(std::string_view text);

// Without white space at either end, including the kinds that come with text copied from a web page.
std::string_view trim_cell(std::string_view cell);

}  // namespace pssp::cli
