#include "broker/persistence/manager.h"

#include "broker/config/groups.h"
#include "common/base/log.h"
#include "common/base/overloaded.h"

namespace pssp::persistence {
namespace {

// What the audit trail says of `request` if it succeeds.
store::AuditEntry entry_if_successful(const messages::Manage& request, Now now) {
  const auto succeeded = [](const auto& action) {
    return messages::Audit{std::string(action.kInfo.name), action.audit_target(), "ok"};
  };
  const messages::Audit audit = std::visit(
      Overloaded{
          succeeded,
          [&](const messages::StorageOperation& operation) { return std::visit(succeeded, operation); },
          [](const messages::WakeOperation&) { return messages::Audit(); },
          [](const messages::SaveLastSeen&) { return messages::Audit(); },
          [](const messages::Audit& given) { return given; },
      },
      request.action);
  return {0, now.unix_ms(), request.actor, audit.action, audit.target, audit.outcome, audit.detail};
}

}  // namespace

Manager::Manager(const Parts& parts, Announce announce)
    : parts_(parts),
      announce_(std::move(announce)),
      directory_(parts.store, parts.cursors, parts.exchange, parts.sessions, parts.push),
      operations_(parts.store, parts.settings, parts.cursors, parts.exchange, parts.backup) {}

messages::Done Manager::manage(const messages::Manage& request, Now now) {
  store::AuditEntry entry = entry_if_successful(request, now);
  messages::Done done = perform(request, entry, now);
  done.ticket = request.ticket;
  if (const auto* refusal = std::get_if<wire::Error>(&done.outcome)) {
    entry.outcome = refusal->code;
    entry.detail = refusal->message;
    parts_.store.audit.add_if_room(parts_.store.committer, entry);
  }
  return done;
}

messages::Done Manager::perform(const messages::Manage& request, const store::AuditEntry& entry, Now now) {
  return std::visit(
      Overloaded{
          [&](const auto& change_to_principal) { return directory_.run(change_to_principal, entry, now); },
          [&](const messages::GetPrincipal& action) { return get_principal(action, entry); },
          [&](const messages::SaveLastSeen& action) {
            directory_.save(action);
            return messages::Done{};
          },
          [&](const messages::StorageOperation& action) {
            return messages::Done{.outcome = operations_.run(action, entry, now)};
          },
          [](const messages::WakeOperation&) -> messages::Done {
            abort_on_broken_invariant("the engine takes every WakeOperation", __FILE__, __LINE__);
          },
          [&](const messages::Audit&) {
            parts_.store.audit.add_if_room(parts_.store.committer, entry);
            return messages::Done{};
          },
      },
      request.action);
}

messages::Done Manager::get_principal(const messages::GetPrincipal& request, const store::AuditEntry& entry) {
  wire::OrError<auth::Principal> found = directory_.require(request.client_id, request.may_touch);
  if (auto* refusal = std::get_if<wire::Error>(&found)) return {.outcome = std::move(*refusal)};
  const auto principal = std::make_shared<const auth::Principal>(std::get<auth::Principal>(std::move(found)));
  parts_.store.audit.add_if_room(parts_.store.committer, entry);
  return {.outcome = operations_.describe_with_cursors(*principal), .found = principal};
}

void Manager::step(Now now, store::Budget& budget) {
  if (checked_settings_ != parts_.settings) check_groups();
  backups_.step(*parts_.settings, now);
  if (directory_.next_expiry(now) <= now.steady)
    announce_({.ticket = messages::kNoTicket, .cut = directory_.expire(now, budget)});
}

Instant Manager::next_deadline(Now now) const {
  return checked_settings_ != parts_.settings ? Instant() : directory_.next_expiry(now);
}

void Manager::check_groups() {
  checked_settings_ = parts_.settings;
  const auto granted_groups = [this] {
    std::vector<std::string> names;
    for (const delivery::Cursor* group : parts_.cursors.groups()) {
      if (group->idle_since_unix_ms == 0) names.push_back(group->key().name);
    }
    return names;
  };
  for (const std::string& warning : config::warn_of_unused_groups(*checked_settings_, granted_groups))
    log::warning(warning);
}

}  // namespace pssp::persistence
