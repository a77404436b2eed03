#include "common/wire/topic.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::wire {
namespace {

// What topics and filters have in common. It runs for every publish, so ASCII takes one branch-free pass.
bool is_valid_path(std::string_view text, bool& has_wildcard) {
  if (text.empty() || text.size() > kMaxTopicBytes) return false;
  unsigned separators = 0;
  unsigned unusual = 0;
  unsigned wildcards = 0;
  for (const char character : text) {
    const auto byte = static_cast<uint8_t>(character);
    separators += static_cast<unsigned>(byte == '/');
    unusual |= static_cast<unsigned>(static_cast<uint8_t>(byte - 0x20) >= 0x5f);
    wildcards |= static_cast<unsigned>((byte | 0x08) == '+');  // '#' and '+' differ in this bit alone.
  }
  has_wildcard = wildcards != 0;
  if (separators >= kMaxTopicLevels) return false;
  return unusual == 0 || (is_valid_utf8(text) && !has_control_character(text));
}

}  // namespace

bool is_valid_name(std::string_view name) {
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '_' || c == '-' || c == ':' || c == '@';
  };
  return !name.empty() && name.size() <= kMaxNameBytes && std::all_of(name.begin(), name.end(), allowed);
}

bool is_valid_topic(std::string_view topic) {
  bool has_wildcard = false;
  return is_valid_path(topic, has_wildcard) && !has_wildcard;
}

bool is_valid_filter(std::string_view filter) {
  bool has_wildcard = false;
  if (!is_valid_path(filter, has_wildcard)) return false;
  for (Levels levels(filter); has_wildcard && !levels.done();) {
    const std::string_view level = levels.next();
    if (level == "+" || (level == "#" && levels.done())) continue;
    if (level.find_first_of("+#") != std::string_view::npos) return false;
  }
  return true;
}

bool covers(std::string_view outer, std::string_view inner) {
  if (is_broker_topic(inner) && !is_broker_topic(outer)) return false;
  // A topic has at least one level, so these two are the same filter.
  if (inner == "#") inner = "+/#";
  size_t at = 0;  // In `inner`. A wildcard is a whole level, so comparing bytes compares levels.
  for (size_t i = 0; i < outer.size(); ++i) {
    const char wanted = outer[i];
    if (wanted == '#') return true;
    if (wanted == '+') {
      if (at < inner.size() && inner[at] == '#') return false;
      while (at < inner.size() && inner[at] != '/') ++at;
    } else if (at == inner.size()) {
      return outer.substr(i) == "/#";
    } else if (inner[at++] != wanted) {
      return false;
    }
  }
  return at == inner.size();
}

}  // namespace pssp::wire
