#include "broker/config/retention.h"

#include "broker/config/bounds.h"
#include "common/base/text.h"

namespace pssp::config {
namespace {

constexpr uint64_t kPayloadsInLog = 2;
// By default, dead letters may hold this part of the log.
constexpr uint64_t kDeadLettersDivisor = 10;

bool has_level(std::string_view filter, std::string_view wanted) {
  for (wire::Levels levels(filter); !levels.done();) {
    if (levels.next() == wanted) return true;
  }
  return false;
}

std::string read_rule_filter(const toml::Table& table, std::vector<std::string>& warnings) {
  std::string filter = table.string("filter");
  if (!wire::is_valid_filter(filter)) table.fail("filter", concat("must be ", wire::kFilterRule));
  if (wire::is_broker_topic(filter) && !filter.starts_with("$dead/") && !filter.starts_with("$presence/")) {
    table.fail("filter", "can never match, since only $dead/ and $presence/ are stored under $");
  }
  if (has_level(filter, "*") || has_level(filter, kIdLevel)) {
    warnings.push_back(table.describe(
        "filter", "has * or {id}, which in a filter match only themselves; write + for any one level"));
  }
  if (trim(filter) != filter) {
    warnings.push_back(table.describe("filter", "starts or ends with a space, so its topics must too"));
  }
  return filter;
}

std::vector<RetentionRule> read_retention_rules(const toml::Table& retention,
                                                std::vector<std::string>& warnings) {
  const std::vector<toml::Table> tables = retention.tables("rules");
  if (tables.size() > kMaxRetentionRules)
    retention.fail("rules", concat("may have at most ", kMaxRetentionRules, " entries"));
  std::vector<RetentionRule> rules;
  for (const toml::Table& table : tables) {
    table.allow_only({"filter", "max_age_seconds", "keep_last"});
    RetentionRule rule{.filter = read_rule_filter(table, warnings),
                       .keep_last = table.boolean_or("keep_last", false)};
    if (table.has("max_age_seconds"))
      table.read("max_age_seconds", rule.max_age.emplace(), 1, kCenturySeconds);
    for (size_t earlier = 0; earlier < rules.size(); ++earlier) {
      if (!wire::covers(rules[earlier].filter, rule.filter)) continue;
      table.fail("filter",
                 concat("can never match, since rule ", earlier + 1,
                        " takes all of its topics first; put the narrower rule first, or merge them"));
    }
    rules.push_back(std::move(rule));
  }
  return rules;
}

}  // namespace

Retention read_retention(const toml::Table& table, const Limits& limits, std::vector<std::string>& warnings) {
  table.allow_only({"max_bytes", "max_age_seconds", "when_full", "carry_over_bytes", "unused_cursor_seconds",
                    "audit_max_age_seconds", "audit_max_rows", "dead_letters_per_group",
                    "dead_letter_max_bytes", "retained_max_bytes", "rules"});
  Retention retention;
  table.read_size("max_bytes", retention.max_bytes, 16 * kMiB, kMaxBytes);
  if (const uint64_t least = kPayloadsInLog * limits.max_payload_bytes; retention.max_bytes < least) {
    table.fail("max_bytes", concat("must hold ", kPayloadsInLog, " of the largest payloads; raise it to ",
                                   least, ", or lower limits.max_payload_bytes"));
  }
  table.read("max_age_seconds", retention.max_age, 1, kCenturySeconds);
  table.read("when_full", retention.when_full, {"evict", "refuse"});
  table.read_size("carry_over_bytes", retention.carry_over_bytes, 0, 1024 * kMiB);
  table.read("unused_cursor_seconds", retention.unused_cursor, 1, kCenturySeconds);
  table.read("audit_max_age_seconds", retention.audit_max_age, 1, kCenturySeconds);
  table.read("audit_max_rows", retention.audit_max_rows, 1, kMaxCount);
  table.read("dead_letters_per_group", retention.dead_letters_per_group, 1, 10'000'000);
  retention.dead_letter_max_bytes = retention.max_bytes / kDeadLettersDivisor;
  table.read_size("dead_letter_max_bytes", retention.dead_letter_max_bytes, kKiB, retention.max_bytes / 4);
  table.read_size("retained_max_bytes", retention.retained_max_bytes, kKiB, kMaxBytes);
  retention.rules = read_retention_rules(table, warnings);
  return retention;
}

}  // namespace pssp::config
