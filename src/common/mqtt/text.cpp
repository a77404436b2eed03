#include "common/mqtt/text.h"

#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::mqtt {
namespace {

constexpr std::string_view kSharePrefix = "$share/";

// The non-characters are U+FDD0 to U+FDEF and the last two code points of each plane. `text` is valid UTF-8.
bool has_non_character(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const auto lead = static_cast<uint8_t>(text[at]);
    if (lead < 0xef) continue;
    const size_t length = lead == 0xef ? 3 : 4;
    uint32_t code_point = lead & (length == 3 ? 0x0fU : 0x07U);
    for (const char next : text.substr(at + 1, length - 1)) code_point = code_point << 6 | (next & 0x3fU);
    if ((code_point >= 0xfdd0 && code_point <= 0xfdef) || (code_point & 0xfffe) == 0xfffe) return true;
  }
  return false;
}

bool has_misplaced_wildcard(std::string_view filter) {
  for (wire::Levels levels(filter); !levels.done();) {
    const std::string_view level = levels.next();
    if (level != "+" && !(level == "#" && levels.done()) && has_wildcard(level)) return true;
  }
  return false;
}

}  // namespace

bool is_valid_string(std::string_view text) {
  return text.find('\0') == std::string_view::npos && is_valid_utf8(text);
}

bool is_clean_string(std::string_view text) {
  // This runs for the topic of every delivery, so printable ASCII takes one branch-free pass.
  unsigned unusual = 0;
  for (const char byte : text) unusual |= static_cast<unsigned>(static_cast<uint8_t>(byte - 0x20) >= 0x5f);
  return unusual == 0 || (is_valid_utf8(text) && !has_control_character(text) && !has_non_character(text));
}

MaybeFault check_topic(std::string_view topic) {
  if (!is_clean_string(topic))
    return malformed("a topic is UTF-8 without control characters and non-characters");
  if (wire::is_valid_topic(topic)) return std::nullopt;
  if (topic.empty()) return protocol_error("a topic may not be empty");
  if (has_wildcard(topic)) return malformed("a topic may not hold + or #");
  return Fault{Reason::topic_name_invalid, "a topic may have 512 bytes in 32 levels"};
}

MaybeFault parse_filter(std::string_view text, Filter& out) {
  if (!is_clean_string(text))
    return malformed("a filter is UTF-8 without control characters and non-characters");
  out = {.filter = text};
  if (text.starts_with(kSharePrefix)) {
    text.remove_prefix(kSharePrefix.size());
    const size_t slash = text.find('/');
    if (slash == 0 || slash == std::string_view::npos || has_wildcard(text.substr(0, slash))) {
      return malformed("a shared subscription is $share/group/filter, without + or # in the group");
    }
    out = {.share_group = text.substr(0, slash), .filter = text.substr(slash + 1)};
  }
  if (out.filter.empty()) return malformed("a filter may not be empty");
  if (has_misplaced_wildcard(out.filter))
    return malformed("+ must be a whole level, and # the whole last one");
  if (!wire::is_valid_filter(out.filter)) {
    return Fault{Reason::topic_filter_invalid, "a filter may have 512 bytes in 32 levels"};
  }
  if (!out.share_group.empty() && !wire::is_valid_name(out.share_group)) {
    return Fault{Reason::topic_filter_invalid, "a group's name is 1 to 128 of A-Z a-z 0-9 . _ - : @"};
  }
  return std::nullopt;
}

}  // namespace pssp::mqtt
