#include "cli/principal_text.h"

#include "cli/columns.h"
#include "client/management_json.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

std::string time_and_age(const json::Value& unix_ms) {
  return concat(time_cell({}, unix_ms), " (", age_cell({}, unix_ms), " ago)");
}

std::string describe_state(const json::Object& principal) {
  if (principal.boolean("online"))
    return "online, with " + count_of(principal.integer("connectionCount"), "connection");
  const std::optional<uint64_t> seen_at = principal.optional_integer("lastSeenAt");
  return seen_at ? "offline, last seen " + time_and_age(*seen_at) : "offline, and never seen";
}

std::string describe_rates(const json::Object& rates) {
  return concat(count_of(rates.integer("messagesPerSecond"), "message"), "/s, ",
                format_bytes(rates.integer("bytesPerSecond")), "/s",
                rates.boolean_or("throttled", false) ? ", held back by a rate limit" : "");
}

std::string describe_event(const json::Object& principal, std::string_view member) {
  if (!principal.has(member)) return "-";
  const json::Object& event = principal.object(member);
  std::string text = event.string("reason");
  if (const auto subject = event.optional_string("subject")) text += " on " + *subject;
  if (const std::string detail = event.optional_string("detail").value_or(""); !detail.empty())
    text += ": " + detail;
  if (const auto address = event.optional_string("address")) text += ", from " + *address;
  return concat(printable(text, SIZE_MAX), ", at ", time_and_age(event.integer("at")));
}

}  // namespace

std::string describe_grants(const std::vector<DeliveryGrant>& grants) {
  json::Array texts;
  for (const DeliveryGrant& grant : grants) {
    std::string text =
        grant.share_group.empty() ? grant.filter : concat(grant.share_group, '=', grant.filter);
    if (grant.narrowable) text += " (narrowable)";
    if (grant.not_before_unix_ms != 0)
      text += concat(" (not before ", console::format_time(grant.not_before_unix_ms), ")");
    texts.emplace_back(std::move(text));
  }
  return cell_text(texts);
}

std::vector<std::string> describe_removed(const Removed& removed, std::string_view verb) {
  std::vector<std::string> lines;
  if (!removed.publish_topics.empty())
    lines.push_back(concat(verb, " publish filters: ", cell_text(removed.publish_topics)));
  if (!removed.subscribe_topics.empty())
    lines.push_back(concat(verb, " subscribe filters: ", cell_text(removed.subscribe_topics)));
  if (!removed.delivery_grants.empty()) {
    lines.push_back(concat(verb, " grants: ", describe_grants(removed.delivery_grants)));
    lines.push_back(concat(verb, " with them: ", removed.waiting_messages_exact ? "" : "at least ",
                           count_of(removed.waiting_messages, "waiting message")));
  }
  return lines;
}

console::Table describe_principal(const json::Object& principal) {
  const std::optional<uint64_t> expires_at = principal.optional_integer("expiresAt");
  return {
      {"Client ID", printable(principal.string("clientId"))},
      {"Username", printable(principal.string("username"))},
      {"Kind", printable(principal.string("kind"))},
      {"Created", console::format_time(principal.integer("createdAt"))},
      {"Expires", expires_at ? console::format_time(*expires_at) : "never"},
      {"Publish", cell_text(principal.array("publishTopics"))},
      {"Subscribe", cell_text(principal.array("subscribeTopics"))},
      {"Grants", describe_grants(client::read_grants(principal.array("deliveryGrants")))},
      {"State", describe_state(principal)},
      {"Publishing", describe_rates(principal.object("rates"))},
      {"Backlog", concat(principal.boolean("backlogExact") ? "" : "~",
                         count_of(principal.integer("backlog"), "message"))},
      {"Last failed login", describe_event(principal, "lastFailedLogin")},
      {"Last refusal", describe_event(principal, "lastRefusal")},
      {"Last disconnect", describe_event(principal, "lastDisconnect")},
  };
}

}  // namespace pssp::cli
