#pragma once

#include <string>

#include "common/base/json.h"
#include "pssp/subscription.h"

namespace pssp::cli {

// What `pssp sub` writes for a message. `format` is "text", "raw" or "json".
std::string format_message(const Message& message, std::string_view format);

// A value that is no UTF-8 becomes {"base64": ...}, and those of a repeated name become an array.
json::Object headers_to_json(const Headers& headers);

}  // namespace pssp::cli
