#include "client/management_json.h"

#include "common/base/text.h"

namespace pssp::client {
namespace {

const json::Object& element_as_object(const json::Value& element, std::string_view what) {
  if (element.if_object() == nullptr) throw json::Error(concat(what, " must be an object"));
  return *element.if_object();
}

std::optional<Removed> read_removed(const json::Object& result) {
  if (!result.has("removed")) return std::nullopt;
  const json::Object& removed = result.object("removed");
  return Removed{.publish_topics = removed.strings("publishTopics"),
                 .subscribe_topics = removed.strings("subscribeTopics"),
                 .delivery_grants = read_grants(removed.array("deliveryGrants")),
                 .waiting_messages = removed.integer("waitingMessages"),
                 .waiting_messages_exact = removed.boolean("waitingMessagesExact")};
}

}  // namespace

json::Array grants_to_json(const std::vector<DeliveryGrant>& grants) {
  json::Array entries;
  for (const DeliveryGrant& grant : grants) {
    json::Object entry{{"filter", grant.filter},
                       {"mode", grant.share_group.empty() ? "broadcast" : "shared"}};
    if (!grant.share_group.empty()) entry.set("shareGroup", grant.share_group);
    if (grant.narrowable) entry.set("narrowable", true);
    if (grant.not_before_unix_ms != 0) entry.set("notBefore", grant.not_before_unix_ms);
    entries.emplace_back(std::move(entry));
  }
  return entries;
}

std::vector<DeliveryGrant> read_grants(const json::Array& grants) {
  std::vector<DeliveryGrant> read;
  for (const json::Value& element : grants) {
    const json::Object& grant = element_as_object(element, "a grant");
    read.push_back({.filter = grant.string("filter"),
                    .share_group = grant.optional_string("shareGroup").value_or(""),
                    .narrowable = grant.boolean_or("narrowable", false),
                    .not_before_unix_ms = grant.optional_integer("notBefore").value_or(0)});
  }
  return read;
}

json::Object provision_members(const ProvisionRequest& request) {
  json::Object members{{"clientId", request.client_id},
                       {"username", request.username.empty() ? request.client_id : request.username},
                       {"kind", request.kind},
                       {"publishTopics", request.publish_topics},
                       {"subscribeTopics", request.subscribe_topics}};
  if (request.delivery_grants) members.set("deliveryGrants", grants_to_json(*request.delivery_grants));
  if (request.keep_password) members.set("keepPassword", true);
  if (request.fail_if_exists) members.set("ifExists", "fail");
  if (request.expires_unix_ms != 0) members.set("expiresAt", request.expires_unix_ms);
  if (request.dry_run) members.set("dryRun", true);
  return members;
}

ProvisionResult read_provision_result(const json::Object& result) {
  return {.client_id = result.string("clientId"),
          .username = result.string("username"),
          .password = result.optional_string("password").value_or(""),
          .created = result.boolean_or("created", false),
          .removed = read_removed(result),
          .previous_username = result.optional_string("previousUsername").value_or(""),
          .previous_kind = result.optional_string("previousKind").value_or(""),
          .previous_expires_unix_ms = result.optional_integer("previousExpiresAt").value_or(0),
          .previous_grants = result.has("previousGrants") ? read_grants(result.array("previousGrants"))
                                                          : std::vector<DeliveryGrant>()};
}

json::Object to_json(const Removed& removed) {
  return {{"publishTopics", removed.publish_topics},
          {"subscribeTopics", removed.subscribe_topics},
          {"deliveryGrants", grants_to_json(removed.delivery_grants)},
          {"waitingMessages", removed.waiting_messages},
          {"waitingMessagesExact", removed.waiting_messages_exact}};
}

UpdatedGrants read_updated_grants(const json::Object& result) {
  return {result.strings("subscribeTopics"), read_grants(result.array("deliveryGrants")),
          read_removed(result)};
}

DeadLetter read_dead_letter(const json::Value& item) {
  const json::Object& letter = element_as_object(item, "a dead letter");
  return {.id = letter.integer("id"),
          .share_group = letter.string("shareGroup"),
          .filter = letter.string("filter"),
          .topic = letter.string("topic"),
          .sequence = letter.integer("sequence"),
          .offset = letter.integer("offset"),
          .bytes = letter.integer("bytes"),
          .stored_unix_ms = letter.integer("storedAt"),
          .died_unix_ms = letter.integer("diedAt"),
          .attempts = letter.integer("attempts"),
          .reason = letter.string("reason"),
          .detail = letter.optional_string("detail").value_or(""),
          .expired = letter.boolean_or("expired", false)};
}

}  // namespace pssp::client
