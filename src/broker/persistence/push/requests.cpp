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

std::optional<wire::Error> check_lease_filters(const std::vector<std::string>& filters) {
  if (filters.empty() || filters.size() > kMaxFilters) {
    throw json::Error(concat("filters must list 1 to ", kMaxFilters, " filters"));
  }
  for (const std::string& filter : filters) {
    if (!wire::is_valid_filter(filter) || filter.starts_with('+') || filter.starts_with('#')) {
      return wire::make_error(
          wire::code::kInvalidFilter,
          concat("each of filters must be ", wire::kFilterRule, ", and not start with a wildcard"));
    }
    if (std::count(filters.begin(), filters.end(), filter) > 1) throw json::Error("filters repeats a filter");
  }
  return std::nullopt;
}

wire::OrError<Terms> read_lease(const json::Object& request, uint64_t unix_ms) {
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
  terms.filters = request.strings("filters");
  if (auto refusal = check_lease_filters(terms.filters)) return std::move(*refusal);
  return terms;
}

}  // namespace

wire::OrError<LeaseOperation> read_lease_operation(const json::Object& request) {
  return wire::read_or_refuse<LeaseOperation>([&]() -> wire::OrError<LeaseOperation> {
    const std::string& name = request.string("op");
    if (name == "getPushInfo") return LeaseOperation::get_info;
    if (name == "putPushLease") return LeaseOperation::put;
    if (name == "revokePushLease") return LeaseOperation::revoke;
    if (name == "listPushLeases") return LeaseOperation::list;
    return wire::make_error(wire::code::kUnknownOperation, "the data plane has no such operation");
  });
}

wire::OrError<Terms> read_terms(LeaseOperation operation, const json::Object& request, uint64_t unix_ms) {
  return wire::read_or_refuse<Terms>([&]() -> wire::OrError<Terms> {
    if (operation == LeaseOperation::put) return read_lease(request, unix_ms);
    if (operation == LeaseOperation::revoke) {
      request.allow_only({"id", "op", "installationId", "generation"});
      return read_address(request);
    }
    request.allow_only({"id", "op"});
    return Terms();
  });
}

}  // namespace pssp::push
