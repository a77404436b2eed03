#include "broker/config/rate_limits.h"

#include <algorithm>

#include "broker/config/services.h"
#include "common/base/glob.h"
#include "common/base/text.h"

namespace pssp::config {
namespace {

// Every login tries the entries in turn.
constexpr size_t kMaxRateRules = 256;
constexpr size_t kMaxPatternsInAllRules = 4096;

RateRule read_rate_rule(const toml::Table& table) {
  table.allow_only(
      {"kinds", "client_id_patterns", "messages_per_second", "bytes_per_second", "burst_seconds"});
  RateRule rule{.kinds = read_kinds(table, "kinds"),
                .client_id_patterns = read_name_patterns(table, "client_id_patterns"),
                .messages_per_second = table.number("messages_per_second", 0.001, 1e9),
                .bytes_per_second = table.size("bytes_per_second", 1, 100'000'000'000)};
  table.read("burst_seconds", rule.burst, 1, 86'400);
  for (const std::string_view key : {"kinds", "client_id_patterns"}) {
    if (table.has(key) && table.strings(key).empty()) {
      table.fail(key,
                 "is empty, so this entry would match no principal; list some, or remove this to match all");
    }
  }
  if (table.has("burst_seconds") && !rule.messages_per_second && !rule.bytes_per_second) {
    table.fail("burst_seconds", "needs messages_per_second or bytes_per_second; add one, or remove this");
  }
  return rule;
}

// Whether `earlier` matches every principal that `later` does. A star in a later pattern can only be matched
// by a star in an earlier one, so matching one pattern against the other is enough.
bool hides(const RateRule& earlier, const RateRule& later) {
  const auto has_kind = [&](auth::Kind kind) {
    return std::find(earlier.kinds.begin(), earlier.kinds.end(), kind) != earlier.kinds.end();
  };
  const auto has_pattern = [&](const std::string& pattern) {
    return any_glob_matches(earlier.client_id_patterns, pattern);
  };
  const std::vector<std::string>& patterns = later.client_id_patterns;
  const bool hides_kinds =
      earlier.kinds.empty() ||
      (!later.kinds.empty() && std::all_of(later.kinds.begin(), later.kinds.end(), has_kind));
  return hides_kinds &&
         (earlier.client_id_patterns.empty() ||
          (patterns.empty() ? has_pattern("*") : std::all_of(patterns.begin(), patterns.end(), has_pattern)));
}

}  // namespace

std::vector<RateRule> read_rate_limits(const toml::Table& root, std::vector<std::string>& warnings) {
  const std::vector<toml::Table> tables = root.tables("rate_limits");
  if (tables.size() > kMaxRateRules)
    root.fail("rate_limits", concat("may have at most ", kMaxRateRules, " entries"));
  std::vector<RateRule> rules;
  size_t patterns = 0;
  for (const toml::Table& table : tables) {
    RateRule rule = read_rate_rule(table);
    patterns += rule.client_id_patterns.size();
    if (patterns > kMaxPatternsInAllRules) {
      table.fail("client_id_patterns", concat("all entries together may have at most ",
                                              kMaxPatternsInAllRules, " patterns; use *"));
    }
    if (std::any_of(rules.begin(), rules.end(),
                    [&](const RateRule& earlier) { return hides(earlier, rule); })) {
      warnings.push_back(table.describe(table.has("kinds") ? "kinds" : "client_id_patterns",
                                        "this entry never applies, since an earlier one matches all of its "
                                        "principals; put the narrower one first"));
    }
    rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace pssp::config
