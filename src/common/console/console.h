#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Output of the command-line programs. Results go to standard output, and remarks to standard error.
namespace pssp::console {

// Each adds the newline. print() throws a Failure if the output is lost.
void print(std::string_view line);
void remark(std::string_view line);

// The first row is the heading. Cells must be printable.
using Table = std::vector<std::vector<std::string>>;
std::vector<std::string> format_table(const Table& rows);
void print_table(const Table& rows);

// Such as 2024-05-01T12:00:00Z.
std::string format_time(uint64_t unix_ms);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

}  // namespace pssp::console
