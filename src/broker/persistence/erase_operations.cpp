#include "broker/persistence/erase_operations.h"

#include <algorithm>

#include "broker/persistence/refusals.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

// A service that means "now" may have a clock that is a little ahead.
constexpr uint64_t kMaxErasureLeadMs = 2000;

wire::Error too_many_erasures_error() {
  return wire::make_error(wire::code::kServerBusy,
                          concat(store::ErasureTable::kMaxPending, " erasures are still running"));
}

// A device's commands are its own, but the topics that an app listens to are not the app's.
ConcreteTopics find_concrete_topics(store::PrincipalTable& principals, const auth::Principal& principal) {
  ConcreteTopics topics;
  const auto can_be_owned = [](const std::string& filter) {
    return wire::is_valid_topic(filter) && !wire::is_broker_topic(filter);
  };
  for (const std::string& filter : principal.publish_filters) {
    if (!can_be_owned(filter)) continue;
    // A sender's deletion must not take the commands that wait for a device.
    const bool is_shared =
        principals.has_other_publisher(principal.id, filter) ||
        (principal.kind != auth::Kind::device && principals.has_other_device(principal.id, filter));
    (is_shared ? topics.shared : topics.own).push_back(filter);
  }
  if (principal.kind != auth::Kind::device) return topics;
  for (const std::string& filter : principal.subscribe_filters) {
    if (!can_be_owned(filter) || std::ranges::count(principal.publish_filters, filter) > 0) continue;
    (principals.has_other_device(principal.id, filter) ? topics.shared : topics.own).push_back(filter);
  }
  return topics;
}

}  // namespace

wire::Outcome erase_messages(store::Store& store, const messages::EraseMessages& request,
                             store::AuditEntry entry, Now now) {
  if (request.before_unix_ms > now.unix_ms() + kMaxErasureLeadMs) {
    return wire::make_error(
        wire::code::kInvalidRequest,
        concat("before is in the future; the broker's time is ", now.unix_ms(),
               ", in Unix milliseconds. Leave it out to erase all that is stored so far"));
  }
  if (!store.erasures.has_room()) return too_many_erasures_error();
  json::Object result;
  const bool is_committed = store.committer.commit([&](store::Transaction& transaction) {
    result.set("erasureId",
               store.erase(transaction, {request.filter}, request.before_unix_ms, entry.actor, now));
    entry.detail = json::Object(result).set_if("before", request.before_unix_ms).dump();
    store.audit.add(entry);
  });
  if (!is_committed) return disk_full_error();
  return result;
}

wire::Outcome report_erasure(store::Store& store, const messages::EraseStatus& request,
                             std::string_view actor) {
  const std::optional<store::ErasureTable::Status> status = store.erasures.status(actor, request.erasure_id);
  if (!status) {
    return wire::make_error(wire::code::kNotFound, concat("service ", actor, " has ordered no ",
                                                          request.erasure_id ? "such " : "", "erasure"));
  }
  const bool is_done = status->finished_unix_ms != 0;
  json::Object result{{"erasureId", status->id},
                      {"state", is_done ? "done" : "running"},
                      {"requestedAt", status->requested_unix_ms}};
  if (is_done) result.set("finishedAt", status->finished_unix_ms);
  return result;
}

wire::OrError<ConcreteTopics> plan_erasure(store::Store& store, const messages::DeletePrincipal& request,
                                           const auth::Principal& principal) {
  ConcreteTopics topics = find_concrete_topics(store.principals, principal);
  for (const std::string& topic : topics.own) {
    if (auto refusal = request.may_erase ? request.may_erase(topic) : std::nullopt)
      return std::move(*refusal);
  }
  if (!store.erasures.has_room()) return too_many_erasures_error();
  return topics;
}

}  // namespace pssp::persistence
