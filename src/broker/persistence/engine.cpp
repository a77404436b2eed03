#include "broker/persistence/engine.h"

#include "common/base/log.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

// What the audit trail says of `request` if it succeeds.
store::AuditEntry audit_entry_for(const messages::Manage& request, Now now) {
  const auto succeeded = [](const auto& action) {
    return messages::Audit{std::string(action.kInfo.name), action.audit_target(), "ok"};
  };
  const messages::Audit audit = std::visit(
      Overloaded{
          succeeded,
          [&](const messages::StorageOperation& operation) { return std::visit(succeeded, operation); },
          [](const messages::WakeOperation&) { return messages::Audit(); },
          [](const messages::Audit& given) { return given; },
      },
      request.action);
  return {0, now.unix_ms(), request.actor, audit.action, audit.target, audit.outcome, audit.detail};
}

wire::Error disk_full_error() {
  return wire::make_error(wire::code::kStorageFull, "the broker's disk is full");
}

}  // namespace

Engine::Engine(std::shared_ptr<const config::Config> config, messages::StorageLinks& links, Now now,
               const store::Options& options)
    : store_(config->storage.sqlite_path, options),
      outbox_(links.cores),
      exchange_(store_, std::move(config), outbox_, stats_, now) {
  if (exchange_.config().push.enabled) start_push(now);
}

void Engine::start_push(Now now) {
  const auto reply = [this](messages::Ticket ticket, json::Object result) {
    replies_.emplace_back(messages::Done{ticket, std::move(result)});
  };
  push_.emplace(store_, exchange_, reply, now);
  ingest_.on_stored = [this](std::span<const store::Posting> postings, Now at) {
    push_->on_stored(postings, at);
  };
  directory_.on_erased = [this](int64_t principal) { push_->forget_principal(principal); };
}

void Engine::start_serving() {
  // A process that was killed may have written a commit without syncing it. Nobody hears of it before it is
  // safe.
  store_.database.checkpoint();
  store_.database.preallocate();
  presence_.report_all_offline();
}

void Engine::apply(const messages::Command& command, Now now) {
  Session* session = sessions_.find(command.session);
  if (session == nullptr) return;
  if (const auto* ending = std::get_if<messages::SessionEnded>(&command.action)) {
    return sessions_.end(*session, *ending, now);
  }
  if (session->is_cut) return;
  std::visit(
      Overloaded{
          [&](const messages::Subscribe& action) { exchange_.subscribe(*session, *action.request, now); },
          [&](const messages::Request& action) { respond(*session, *action.request, now); },
          [](const messages::SessionEnded&) {},
          [&](const auto& action) { exchange_.apply(*session, action, now); },
      },
      command.action);
}

void Engine::respond(Session& session, const wire::Request& request, Now now) {
  const wire::Outcome outcome = perform(session, request.body, now);
  outbox_.send(session.recipient,
               messages::Response{request.id, std::make_unique<wire::Outcome>(std::move(outcome))});
}

wire::Outcome Engine::perform(Session& session, const json::Object& request, Now now) {
  const wire::OrError<push::LeaseOperation> operation = push::read_lease_operation(request);
  if (const auto* refusal = std::get_if<wire::Error>(&operation)) return *refusal;
  if (!push_) return push::disabled_error();
  try {
    return push_->handle_lease_operation(*session.principal, std::get<push::LeaseOperation>(operation),
                                         request, now);
  } catch (const store::StorageFull&) {
    return disk_full_error();
  }
}

void Engine::commit(std::span<const messages::PublishBatch> batches, Now now) {
  ingest_.commit(batches, now);
  sessions_.release_ended();
}

void Engine::handle(const messages::ControlRequest& request, Now now) {
  std::visit(
      Overloaded{
          [&](const messages::FindPrincipal& find) {
            std::optional<auth::Principal> found = store_.principals.find(find.client_id);
            replies_.emplace_back(messages::PrincipalFound{
                find.session, found ? std::make_shared<const auth::Principal>(std::move(*found)) : nullptr});
          },
          [&](const messages::Admit& admit) { replies_.push_back(sessions_.admit(admit, now)); },
          [&](const messages::Abandon& abandon) { sessions_.abandon(abandon.session, now); },
          [&](const messages::Manage& action) {
            const auto* wakes = std::get_if<messages::WakeOperation>(&action.action);
            if (wakes != nullptr) return handle_wake_operation(action.ticket, *wakes, now);
            replies_.emplace_back(manage(action, now));
          },
          [&](const messages::Reconfigure& change) { exchange_.reconfigure(change.config); },
          [](const messages::Stop&) {},
      },
      request);
}

void Engine::handle_wake_operation(messages::Ticket ticket, const messages::WakeOperation& operation,
                                   Now now) {
  std::optional<wire::Outcome> outcome =
      push_ ? push_->handle_wake_operation(ticket, operation, now) : push::disabled_error();
  if (outcome) replies_.emplace_back(messages::Done{ticket, std::move(*outcome)});
}

messages::Done Engine::manage(const messages::Manage& request, Now now) {
  store::AuditEntry entry = audit_entry_for(request, now);
  messages::Done done{};
  try {
    done = perform(request, entry, now);
  } catch (const store::StorageFull&) {
    done.outcome = disk_full_error();
  }
  done.ticket = request.ticket;
  if (const auto* refusal = std::get_if<wire::Error>(&done.outcome)) {
    entry.outcome = refusal->code;
    entry.detail = refusal->message;
    store_.audit.add_if_room(entry);
  }
  return done;
}

messages::Done Engine::perform(const messages::Manage& request, const store::AuditEntry& entry, Now now) {
  return std::visit(
      Overloaded{
          [&](const messages::Provision& action) { return directory_.provision(action, entry, now); },
          [&](const messages::DeletePrincipal& action) { return directory_.erase(action, entry, now); },
          [&](const messages::StorageOperation& action) {
            return messages::Done{.outcome = operations_.run(action, entry, now)};
          },
          [](const messages::WakeOperation&) -> messages::Done {
            abort_on_broken_invariant("handle() takes every WakeOperation", __FILE__, __LINE__);
          },
          [&](const messages::Audit&) {
            store_.audit.add_if_room(entry);
            return messages::Done{};
          },
      },
      request.action);
}

void Engine::keep_up(Now now) {
  if (push_) push_->tick(now);
  upkeep_.run(now);
  backup_.step(now);
}

Instant Engine::next_deadline() const {
  return std::min({ingest_.next_deadline(), upkeep_.next_deadline(), backup_.next_deadline(),
                   push_ ? push_->next_due() : kNever});
}

void Engine::save_progress() {
  exchange_.cursors().save();
  if (push_) push_->save();
}

void Engine::stop(Now now) {
  while (ingest_.next_deadline() <= now.steady) commit({}, now);
  try {
    save_progress();
  } catch (const store::StorageFull&) {
    log::warning(
        "the disk is full, so the last acknowledgements were not saved: those messages will come again");
  }
  store_.database.finish();
  backup_.stop();
}

messages::StorageStats& Engine::stats() {
  stats_.bytes = retention_.bytes();
  stats_.topics = store_.log.topics().size();
  stats_.cursors = exchange_.cursors().durable();
  return stats_;
}

}  // namespace pssp::persistence
