#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/console/table.h"

// Output of the command-line programs. Results go to standard output, and remarks to standard error. Either
// may be non-blocking, and is then waited for.
namespace pssp::console {

// write() and print() throw a Failure if the output is lost. print() and remark() add the newline.
void write(std::string_view bytes);
void print(std::string_view line);
void remark(std::string_view line);

// The columns of the terminal that standard output is, or else kAnyWidth.
size_t output_width();
// Fitted to that.
void print_table(const Table& rows);

// Such as 2024-05-01T12:00:00Z.
std::string format_time(uint64_t unix_ms);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

}  // namespace pssp::console
