#include "common/console/console.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>

#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::console {

void print(std::string_view line) {
  write_all(STDOUT_FILENO, concat(line, '\n'), "standard output");
}

void remark(std::string_view line) {
  std::fputs(concat(line, '\n').c_str(), stderr);
}

std::vector<std::string> format_table(const Table& rows) {
  // Characters, not bytes: UTF-8's continuation bytes take no column.
  const auto width = [](const std::string& cell) -> size_t {
    return std::count_if(cell.begin(), cell.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
  };
  std::vector<size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width(row[i]));
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += row[i] + std::string(widths[i] + 2 - width(row[i]), ' ');
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

void print_table(const Table& rows) {
  print(join(format_table(rows), "\n"));
}

std::string format_time(uint64_t unix_ms) {
  const auto seconds = static_cast<time_t>(unix_ms / 1000);
  std::tm parts{};
  std::array<char, 32> text{};
  gmtime_r(&seconds, &parts);
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", &parts)};
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += concat(i == 0 ? "" : separator, parts[i]);
  return text;
}

}  // namespace pssp::console
