#include "broker/persistence/push/service.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/crypto/identifiers.h"
#include "common/wire/error.h"

namespace pssp::push {
namespace {

constexpr size_t kMaxWaitingClaims = 256;
constexpr auto kSaveDelay = std::chrono::seconds(1);
constexpr auto kSweepInterval = std::chrono::hours(1);
// How long APNs keeps a wake for a device that is out of reach.
constexpr uint64_t kWakeLifetimeMs = 3'600'000;

}  // namespace

bool is_lease_operation(std::string_view op) {
  return op == "getPushInfo" || op == "putPushLease" || op == "revokePushLease" || op == "listPushLeases";
}

bool is_delivery_operation(std::string_view op) {
  return op == "claimWakes" || op == "revalidateWakes" || op == "finishWakes";
}

Service::Service(store::Store& store, delivery::Exchange& exchange, Reply reply, const Now& now)
    : settings_(exchange.config().push),
      longest_wait_(Duration(exchange.config().management.value_or(config::Management()).request_timeout) /
                    2),
      reply_(std::move(reply)),
      topics_(store.log.topics()),
      inboxes_(store, exchange),
      outbox_(settings_, inboxes_),
      leases_(store.database, inboxes_, outbox_, now),
      next_sweep_(now.steady) {}

json::Object Service::handle_lease_operation(const auth::Principal& caller, const json::Object& request,
                                             const Now& now) {
  const std::string& op = request.string("op");
  if (op == "putPushLease") {
    const Terms terms = read_lease(request, now.unix_ms());
    leases_.put(caller, terms, now);
    return {{"generation", terms.generation}, {"expiresAt", terms.expires_unix_ms}};
  }
  if (op == "revokePushLease") {
    const Terms terms = read_tombstone(request);
    leases_.put(caller, terms, now);
    return {{"generation", terms.generation}};
  }
  request.allow_only({"id", "op"});
  if (op == "listPushLeases") return {{"items", leases_.describe(caller.id, now)}};
  return {{"brokerId", settings_.broker_id},
          {"subject", leases_.subject(caller.id)},
          {"maxLeaseSeconds", kMaxLeaseSeconds},
          {"maxLeases", kMaxActiveLeases},
          {"maxFilters", kMaxFilters}};
}

std::optional<json::Object> Service::handle_delivery_operation(Ticket ticket, const json::Object& request,
                                                               const Now& now) {
  const std::string& op = request.string("op");
  if (op == "claimWakes") return claim_or_wait(ticket, request, now);
  return op == "revalidateWakes" ? revalidate(request, now) : finish(request, now);
}

std::optional<json::Object> Service::claim_or_wait(Ticket ticket, const json::Object& request,
                                                   const Now& now) {
  const ClaimRequest asked = read_claim(request);
  // A gateway that mistook this broker for another would find every capability invalid, and drop the wakes.
  if (asked.broker_id != settings_.broker_id) {
    throw json::Error(concat("brokerId must be this broker's push.broker_id, ", settings_.broker_id));
  }
  const WaitingClaim claim{ticket, asked.limit, now.steady + std::min<Duration>(asked.wait, longest_wait_)};
  outbox_.advance(now);
  if (auto result = try_claim(claim, now)) return result;
  if (waiting_.size() >= kMaxWaitingClaims) {
    throw wire::Refusal(wire::code::kServerBusy, concat(kMaxWaitingClaims, " claims are waiting already"));
  }
  waiting_.push_back(claim);
  return std::nullopt;
}

std::optional<json::Object> Service::try_claim(const WaitingClaim& claim, const Now& now) {
  const bool may_wait = now.steady < claim.deadline;
  if (may_wait && !outbox_.has_pending()) return std::nullopt;
  const std::string claim_id = crypto::random_uuid();
  json::Array wakes;
  for (const Lease* lease : outbox_.claim(claim_id, claim.limit, now)) {
    wakes.emplace_back(
        json::Object{{"wakeId", lease->wake.id},
                     {"capability", lease->terms.capability},
                     {"subject", leases_.known_subject(lease->principal)},
                     {"attempt", lease->wake.attempts},
                     {"expiresAt", std::min(lease->terms.expires_unix_ms, now.unix_ms() + kWakeLifetimeMs)}});
  }
  if (may_wait && wakes.empty()) return std::nullopt;
  return json::Object{
      {"claimId", claim_id}, {"claimMs", settings_.claim.count()}, {"wakes", std::move(wakes)}};
}

json::Object Service::revalidate(const json::Object& request, const Now& now) {
  std::vector<std::string> wake_ids = read_wake_ids(request);
  const std::string& claim_id = request.string("claimId");
  std::erase_if(wake_ids, [&](const std::string& id) { return !outbox_.revalidate(claim_id, id, now); });
  return {{"valid", wake_ids}};
}

json::Object Service::finish(const json::Object& request, const Now& now) {
  const std::vector<WakeResult> results = read_results(request);
  const std::string& claim_id = request.string("claimId");
  size_t applied = 0;
  for (const WakeResult& result : results) {
    if (outbox_.finish(claim_id, result.wake_id, result.outcome, result.retry_after, now)) ++applied;
  }
  return {{"applied", applied}};
}

void Service::on_stored(std::span<const store::Posting> postings, const Now& now) {
  for (const store::Posting& posting : postings) {
    if (!outbox_.is_unwatched(posting.topic))
      outbox_.on_stored(posting.topic, topics_[posting.topic].name, now);
  }
}

void Service::tick(const Now& now) {
  outbox_.advance(now);
  std::erase_if(waiting_, [&](const WaitingClaim& claim) {
    auto result = try_claim(claim, now);
    if (result) reply_(claim.ticket, std::move(*result));
    return result.has_value();
  });
  keep_house(now);
}

void Service::keep_house(const Now& now) {
  if (next_save_ == kNever && !outbox_.unsaved().empty()) next_save_ = now.steady + kSaveDelay;
  try {
    if (now.steady >= next_save_ && !leases_.save_wakes()) next_save_ = kNever;
    if (now.steady >= next_sweep_ && !leases_.sweep(now)) next_sweep_ = now.steady + kSweepInterval;
  } catch (const store::StorageFull&) {
    next_save_ = next_sweep_ = now.steady + kSaveDelay;
  }
}

Instant Service::next_due() const {
  if (!waiting_.empty() && outbox_.has_pending()) return {};
  Instant due = std::min({outbox_.next_due(), next_save_, next_sweep_});
  for (const WaitingClaim& claim : waiting_) due = std::min(due, claim.deadline);
  return due;
}

void Service::save() {
  while (leases_.save_wakes()) {
  }
}

}  // namespace pssp::push
