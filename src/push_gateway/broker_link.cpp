#include "push_gateway/broker_link.h"

#include <algorithm>
#include <set>

#include "common/crypto/identifiers.h"

namespace pssp::push_gateway {
namespace {

constexpr uint64_t kMaxClaimMs = 3'600'000;

Wake read_wake(const json::Value& entry) {
  const json::Object* members = entry.if_object();
  if (members == nullptr || !crypto::is_uuid(members->string("wakeId")))
    throw json::Error("a wake is malformed");
  return {.id = members->string("wakeId"),
          .capability = members->string("capability"),
          .subject = members->string("subject"),
          .attempt = members->integer("attempt"),
          .expires_at = members->integer("expiresAt") / 1000};
}

}  // namespace

Claim BrokerLink::claim(std::chrono::milliseconds wait) {
  const json::Object result =
      request("claimWakes",
              {{"brokerId", settings_.broker_id}, {"limit", settings_.batch}, {"waitMs", wait.count()}});
  Claim claim{
      .id = result.string("claimId"),
      .lapses_at = Clock::now() + std::chrono::milliseconds(result.integer("claimMs", 1, kMaxClaimMs))};
  for (const json::Value& entry : result.array("wakes")) claim.wakes.push_back(read_wake(entry));
  return claim;
}

void BrokerLink::revalidate(Claim& claim) {
  json::Array ids;
  for (const Wake* wake : claim.unresolved()) ids.emplace_back(wake->id);
  if (ids.empty()) return;
  const auto listed = request("revalidateWakes", {{"claimId", claim.id}, {"wakeIds", ids}}).strings("valid");
  const std::set<std::string> valid(listed.begin(), listed.end());
  for (Wake* wake : claim.unresolved()) {
    // The broker has dropped it, or given it to another claim, so it ignores this outcome.
    if (!valid.contains(wake->id)) wake->resolution = {Outcome::dead, "withdrawn"};
  }
}

void BrokerLink::finish(const Claim& claim) {
  json::Array results;
  for (const Wake& wake : claim.wakes) {
    json::Object result{{"wakeId", wake.id}, {"outcome", to_string(wake.resolution->outcome)}};
    if (const uint64_t seconds = wake.resolution->retry_after_seconds)
      result.set("retryAfterMs", seconds * 1000);
    results.emplace_back(std::move(result));
  }
  request("finishWakes", {{"claimId", claim.id}, {"results", std::move(results)}});
}

json::Object BrokerLink::request(const std::string& operation, const json::Object& members) {
  return json::parse_object(client_.request(operation, members.dump()));
}

}  // namespace pssp::push_gateway
