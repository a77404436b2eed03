#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/config.h"

// What the commands share. Results go to standard output, and remarks to standard error.
namespace pssp::brokercli {

// Each adds the newline. print() throws a Failure if the output is lost.
void print(std::string_view line);
void remark(std::string_view line);

// The first row is the heading. Cells must be printable.
void print_table(const std::vector<std::vector<std::string>>& rows);

// Such as 2024-05-01T12:00:00Z.
std::string format_time(uint64_t unix_ms);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// One line of standard input, which a terminal does not echo.
std::string read_password();

// Loads the file, and remarks on its warnings.
config::Config load_config(const std::string& path);

}  // namespace pssp::brokercli
