#include "broker/control/management/wake_operations.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace pssp::management {
namespace {

using messages::kMaxWakesPerRequest;
using std::chrono::milliseconds;

template <typename Read>
messages::WakeOperation read_wake_values(Read read) {
  try {
    return read();
  } catch (const json::Error& error) {
    return messages::InvalidWakeOperation{wire::make_error(wire::code::kInvalidRequest, error.what())};
  }
}

void check_batch_size(const json::Object& request, std::string_view member) {
  if (request.array(member).size() > kMaxWakesPerRequest)
    throw json::Error(concat(member, " may have ", kMaxWakesPerRequest, " entries at most"));
}

messages::WakeOutcome read_outcome(const json::Object& result) {
  constexpr std::array<std::string_view, 5> kNames = {"sent", "retry", "postponed", "disabled", "dead"};
  const auto* found = std::find(kNames.begin(), kNames.end(), result.string("outcome"));
  if (found == kNames.end()) throw json::Error("outcome must be sent, retry, postponed, disabled or dead");
  return static_cast<messages::WakeOutcome>(found - kNames.begin());
}

std::vector<messages::WakeResult> read_results(const json::Object& request) {
  check_batch_size(request, "results");
  std::vector<messages::WakeResult> results;
  for (const json::Value& entry : request.array("results")) {
    const json::Object* result = entry.if_object();
    if (result == nullptr) throw json::Error("each of results must be an object");
    result->allow_only({"wakeId", "outcome", "retryAfterMs"});
    results.push_back({result->string("wakeId"), read_outcome(*result),
                       milliseconds(result->optional_integer("retryAfterMs").value_or(0))});
  }
  return results;
}

}  // namespace

Action read_claim_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "brokerId", "limit", "waitMs"});
  return read_wake_values([&] {
    return messages::ClaimWakes{
        .broker_id = wire::read_name(request, "brokerId"),
        .limit = request.optional_integer("limit", 1, kMaxWakesPerRequest).value_or(16),
        .wait = milliseconds(request.optional_integer("waitMs", 0, 60'000).value_or(0))};
  });
}

Action read_revalidate_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "wakeIds"});
  return read_wake_values([&] {
    check_batch_size(request, "wakeIds");
    return messages::RevalidateWakes{request.strings("wakeIds"), request.string("claimId")};
  });
}

Action read_finish_wakes(const json::Object& request) {
  request.allow_only({"id", "op", "claimId", "results"});
  return read_wake_values(
      [&] { return messages::FinishWakes{read_results(request), request.string("claimId")}; });
}

}  // namespace pssp::management
