#include "broker/persistence/push/requests.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "common/wire/requests.h"
#include "common/wire/topic.h"

namespace pssp::push {
namespace {

Terms read_address(const json::Object& request) {
  Terms terms{.installation_id = request.string("installationId"),
              .generation = request.integer("generation", 1)};
  if (!crypto::is_url_safe(terms.installation_id, 22, 64)) {
    throw json::Error("installationId must be 22 to 64 of A-Z a-z 0-9 _ -, such as a random UUID");
  }
  return terms;
}

std::vector<std::string> read_lease_filters(const json::Object& request) {
  std::vector<std::string> filters = request.strings("filters");
  if (filters.empty() || filters.size() > kMaxFilters) {
    throw json::Error(concat("filters must list 1 to ", kMaxFilters, " filters"));
  }
  for (const std::string& filter : filters) {
    if (!wire::is_valid_filter(filter) || filter.starts_with('+') || filter.starts_with('#')) {
      throw wire::Refusal(wire::code::kInvalidFilter, concat("each of filters must be ", wire::kFilterRule,
                                                             ", and not start with a wildcard"));
    }
    if (std::count(filters.begin(), filters.end(), filter) > 1) throw json::Error("filters repeats a filter");
  }
  return filters;
}

void check_batch_size(std::string_view member, size_t size) {
  if (size > kMaxClaimSize)
    throw json::Error(concat(member, " may have ", kMaxClaimSize, " entries at most"));
}

Outcome read_outcome(const json::Object& result) {
  constexpr std::string_view kNames[] = {"sent", "retry", "postponed", "disabled", "dead"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), result.string("outcome"));
  if (found == std::end(kNames))
    throw json::Error("outcome must be sent, retry, postponed, disabled or dead");
  return static_cast<Outcome>(found - std::begin(kNames));
}

}  // namespace

Terms read_lease(const json::Object& request, uint64_t unix_ms) {
  request.allow_only(
      {"id", "op", "installationId", "generation", "expiresAt", "capability", "workerID", "filters"});
  Terms terms = read_address(request);
  terms.expires_unix_ms = request.integer("expiresAt");
  if (terms.expires_unix_ms <= unix_ms ||
      terms.expires_unix_ms > unix_ms + kMaxLeaseSeconds * 1000 + kClockSkewMs) {
    throw json::Error(
        concat("expiresAt must be in Unix milliseconds, within the next ", kMaxLeaseSeconds, " seconds"));
  }
  terms.capability = request.string("capability");
  if (terms.capability.empty() || terms.capability.size() > kMaxCapabilityBytes ||
      !std::all_of(terms.capability.begin(), terms.capability.end(),
                   [](char each) { return each >= ' ' && each <= '~'; })) {
    throw json::Error(concat("capability must be 1 to ", kMaxCapabilityBytes, " printable ASCII characters"));
  }
  terms.worker_id = wire::read_name(request, "workerID");
  terms.filters = read_lease_filters(request);
  return terms;
}

Terms read_tombstone(const json::Object& request) {
  request.allow_only({"id", "op", "installationId", "generation"});
  return read_address(request);
}

ClaimRequest read_claim(const json::Object& request) {
  request.allow_only({"id", "op", "brokerId", "limit", "waitMs"});
  return {.broker_id = wire::read_name(request, "brokerId"),
          .limit = request.optional_integer("limit", 1, kMaxClaimSize).value_or(16),
          .wait = std::chrono::milliseconds(request.optional_integer("waitMs", 0, 60'000).value_or(0))};
}

std::vector<std::string> read_wake_ids(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "wakeIds"});
  check_batch_size("wakeIds", request.array("wakeIds").size());
  return request.strings("wakeIds");
}

std::vector<WakeResult> read_results(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "results"});
  check_batch_size("results", request.array("results").size());
  std::vector<WakeResult> results;
  for (const json::Value& entry : request.array("results")) {
    const json::Object* result = entry.if_object();
    if (result == nullptr) throw json::Error("each of results must be an object");
    result->allow_only({"wakeId", "outcome", "retryAfterMs"});
    results.push_back({result->string("wakeId"), read_outcome(*result),
                       std::chrono::milliseconds(result->optional_integer("retryAfterMs").value_or(0))});
  }
  return results;
}

}  // namespace pssp::push
