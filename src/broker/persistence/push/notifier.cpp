#include "broker/persistence/push/notifier.h"

#include <algorithm>

#include "broker/persistence/refusals.h"
#include "common/base/overloaded.h"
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

wire::Error disabled_error() {
  return wire::make_error("push_disabled", "push is off on this broker; see [push] enabled");
}

Notifier::Notifier(store::Store& store, const delivery::Settings& settings, delivery::CursorSet& cursors,
                   Reply reply, const Now& now)
    : settings_(settings->push),
      longest_wait_(Duration(settings->management.value_or(config::Management()).request_timeout) / 2),
      reply_(std::move(reply)),
      topics_(store.log.topics()),
      inboxes_(store, settings, cursors),
      schedule_(settings_, inboxes_),
      leases_(store, inboxes_, schedule_, now),
      next_sweep_(now.steady) {}

wire::Outcome Notifier::handle_lease_operation(const auth::PackedPrincipal& caller, LeaseOperation operation,
                                               const json::Object& request, const Now& now) {
  const wire::OrError<Terms> read = read_terms(operation, request, now.unix_ms());
  if (const auto* refusal = std::get_if<wire::Error>(&read)) return *refusal;
  if (operation == LeaseOperation::list) return json::Object{{"items", leases_.describe(caller.id, now)}};
  if (operation == LeaseOperation::get_info) {
    const std::optional<std::string> subject = leases_.subject(caller.id);
    if (!subject) return persistence::disk_full_error();
    return json::Object{{"brokerId", settings_.broker_id},
                        {"subject", *subject},
                        {"maxLeaseSeconds", kMaxLeaseSeconds},
                        {"maxLeases", kMaxActiveLeases},
                        {"maxFilters", kMaxFilters}};
  }
  const auto& terms = std::get<Terms>(read);
  if (auto refusal = leases_.put(caller, terms, now)) return std::move(*refusal);
  json::Object result{{"generation", terms.generation}};
  if (!terms.is_tombstone()) result.set("expiresAt", terms.expires_unix_ms);
  return result;
}

std::optional<wire::Outcome> Notifier::handle_wake_operation(Ticket ticket,
                                                             const messages::WakeOperation& operation,
                                                             const Now& now) {
  using Answer = std::optional<wire::Outcome>;
  return std::visit(
      Overloaded{
          [&](const messages::ClaimWakes& request) { return claim_or_wait(ticket, request, now); },
          [&](const messages::RevalidateWakes& request) { return Answer(revalidate(request, now)); },
          [&](const messages::FinishWakes& request) { return Answer(finish(request, now)); },
          [](const messages::InvalidWakeOperation& request) { return Answer(request.error); },
      },
      operation);
}

std::optional<wire::Outcome> Notifier::claim_or_wait(Ticket ticket, const messages::ClaimWakes& request,
                                                     const Now& now) {
  // A gateway that mistook this broker for another would find every capability invalid, and drop the wakes.
  if (request.broker_id != settings_.broker_id) {
    return wire::make_error(wire::code::kInvalidRequest,
                            concat("brokerId must be this broker's push.broker_id, ", settings_.broker_id));
  }
  const WaitingClaim claim{ticket, request.limit,
                           now.steady + std::min<Duration>(request.wait, longest_wait_)};
  if (auto result = try_claim(claim, now)) return std::move(*result);
  if (waiting_.size() >= kMaxWaitingClaims) {
    return wire::make_error(wire::code::kServerBusy,
                            concat(kMaxWaitingClaims, " claims are waiting already"));
  }
  waiting_.push_back(claim);
  return std::nullopt;
}

std::optional<json::Object> Notifier::try_claim(const WaitingClaim& claim, const Now& now) {
  const bool may_wait = now.steady < claim.deadline;
  if (may_wait && !schedule_.has_pending()) return std::nullopt;
  const std::string claim_id = crypto::random_uuid();
  json::Array wakes;
  for (const Lease* lease : schedule_.claim(claim_id, claim.limit, now)) {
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

json::Object Notifier::revalidate(const messages::RevalidateWakes& request, const Now& now) {
  std::vector<std::string> wake_ids = request.wake_ids;
  const std::string& claim_id = request.claim_id;
  std::erase_if(wake_ids, [&](const std::string& id) { return !schedule_.revalidate(claim_id, id, now); });
  return {{"valid", wake_ids}};
}

json::Object Notifier::finish(const messages::FinishWakes& request, const Now& now) {
  const std::string& claim_id = request.claim_id;
  size_t applied = 0;
  for (const messages::WakeResult& result : request.results) {
    if (schedule_.finish(claim_id, result.wake_id, result.outcome, result.retry_after, now)) ++applied;
  }
  return {{"applied", applied}};
}

void Notifier::on_stored(std::span<const store::Posting> postings, const Now& now) {
  if (retirements_ != topics_.retirements()) {
    retirements_ = topics_.retirements();
    schedule_.forget_unwatched();
  }
  for (const store::Posting& posting : postings) {
    if (!schedule_.is_unwatched(posting.topic))
      schedule_.on_stored(posting.topic, topics_[posting.topic].name, now);
  }
}

void Notifier::tick(const Now& now, store::Budget& budget) {
  store::Budget for_reviews = budget.part(2);
  schedule_.advance(now, for_reviews);
  std::erase_if(waiting_, [&](const WaitingClaim& claim) {
    auto result = try_claim(claim, now);
    if (result) reply_(claim.ticket, std::move(*result));
    return result.has_value();
  });
  keep_house(now, budget);
}

void Notifier::keep_house(const Now& now, store::Budget& budget) {
  using Step = Leases::Step;
  if (next_save_ == kNever && !schedule_.unsaved().empty()) next_save_ = now.steady + kSaveDelay;
  if (now.steady >= next_save_) {
    const Step step = leases_.save_wakes(budget);
    if (step != Step::more_remains) next_save_ = step == Step::done ? kNever : now.steady + kSaveDelay;
  }
  if (now.steady >= next_sweep_) {
    const Step step = leases_.sweep(now, budget);
    if (step != Step::more_remains)
      next_sweep_ = now.steady + (step == Step::done ? kSweepInterval : kSaveDelay);
  }
}

Instant Notifier::next_due() const {
  if (!waiting_.empty() && schedule_.has_pending()) return {};
  Instant due = std::min({schedule_.next_due(), next_save_, next_sweep_});
  for (const WaitingClaim& claim : waiting_) due = std::min(due, claim.deadline);
  return due;
}

bool Notifier::save() {
  store::Budget unlimited = store::Budget::unlimited();
  return leases_.save_wakes(unlimited) == Leases::Step::done;
}

}  // namespace pssp::push
