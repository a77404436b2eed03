#pragma once

#include <string>

namespace pssp::cli {

// The text of a file as UTF-8, without a byte-order mark. `encoding` is a name that iconv knows. Throws a
// Failure that names the line of the first byte that is not such text.
std::string read_text_file(const std::string& path, const std::string& encoding, size_t max_bytes);

}  // namespace pssp::cli
