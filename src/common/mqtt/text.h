#pragma once

#include <optional>
#include <string_view>

#include "common/mqtt/protocol.h"

// What MQTT's strings, topics and filters may hold.
namespace pssp::mqtt {

// What every receiver must accept or may accept (1.5.4): UTF-8 without U+0000.
bool is_valid_string(std::string_view text);

// What no receiver may refuse: UTF-8 without control characters and non-characters.
bool is_clean_string(std::string_view text);

inline bool has_wildcard(std::string_view text) {
  return text.find_first_of("+#") != std::string_view::npos;
}

// The fault is `malformed_packet`, which ends the connection, or `topic_name_invalid` for a topic that is
// only beyond PSSP's limits. An empty topic is a `protocol_error`, so resolve an alias first.
MaybeFault check_topic(std::string_view topic);

// A Topic Filter, taken apart if it begins with "$share/".
struct Filter {
  std::string_view share_group;  // Empty if it does not.
  std::string_view filter;
};

// The fault is `malformed_packet`, or `topic_filter_invalid` for a filter or group name that is only beyond
// PSSP's limits.
[[nodiscard]] MaybeFault parse_filter(std::string_view text, Filter& out);

}  // namespace pssp::mqtt
