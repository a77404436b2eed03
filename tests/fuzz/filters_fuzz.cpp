// Matching, covering and allow-list patterns, held against their definitions. The input is three lines: two
// filters and a topic.

#include <span>
#include <vector>

#include "broker/control/management/allow_list.h"
#include "common/base/glob.h"
#include "common/wire/topic.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

using LevelList = std::span<const std::string_view>;

std::vector<std::string_view> split_at(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.push_back(text.substr(0, end));
  }
  parts.push_back(text);
  return parts;
}

bool levels_match(LevelList filter, LevelList topic) {
  if (!filter.empty() && filter[0] == "#") return true;
  if (filter.empty() || topic.empty()) return filter.empty() && topic.empty();
  return (filter[0] == "+" || filter[0] == topic[0]) && levels_match(filter.subspan(1), topic.subspan(1));
}

bool matches_by_definition(std::string_view filter, std::string_view topic) {
  if (topic.starts_with('$') && (filter.starts_with('+') || filter.starts_with('#'))) return false;
  return levels_match(split_at('/', filter), split_at('/', topic));
}

}  // namespace

void run(std::string_view input) {
  std::vector<std::string_view> lines = split_at('\n', input);
  lines.resize(3);
  const std::string_view outer = lines[0], inner = lines[1], topic = lines[2];
  if (wire::is_valid_name(inner)) {
    require(glob_matches("*", inner) && glob_matches(inner, inner));
    if (glob_matches(outer, inner)) require(outer == inner || outer.find('*') != outer.npos);
  }

  require(wire::is_valid_topic(inner) ==
          (wire::is_valid_filter(inner) && inner.find_first_of("+#") == inner.npos));
  if (!wire::is_valid_filter(outer) || !wire::is_valid_filter(inner)) return;
  require(wire::covers(inner, inner));
  if (management::is_within_topic_pattern(outer, inner)) {
    require(!inner.ends_with('#') && split_at('/', outer).size() == split_at('/', inner).size());
  }

  if (!wire::is_valid_topic(topic)) return;
  require(wire::matches(outer, topic) == matches_by_definition(outer, topic));
  // The one that permissions rest on: a covered filter lets nothing more through.
  if (wire::covers(outer, inner) && matches_by_definition(inner, topic))
    require(matches_by_definition(outer, topic));
}

}  // namespace pssp::fuzz
