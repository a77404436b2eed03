#include "broker/persistence/engine.h"

#include "common/base/log.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::persistence {
namespace {

std::string target_of(const json::Object& request) {
  for (const char* member : {"cursorId", "topic", "clientId", "shareGroup", "name"}) {
    if (const json::Value* value = request.find(member)) {
      return value->if_string() != nullptr ? *value->if_string() : value->dump();
    }
  }
  return {};
}

store::AuditEntry audit_entry_for(const messages::Manage& request, Now now) {
  const auto entry = [&](std::string action, std::string target, std::string outcome = "ok",
                         std::string detail = {}) {
    return store::AuditEntry{0,
                             now.unix_ms(),
                             request.actor,
                             std::move(action),
                             std::move(target),
                             std::move(outcome),
                             std::move(detail)};
  };
  return std::visit(
      Overloaded{
          [&](const messages::Provision& action) {
            return entry("provisionPrincipal", action.spec.client_id);
          },
          [&](const messages::DeletePrincipal& action) { return entry("deletePrincipal", action.client_id); },
          [&](const messages::Operation& action) {
            return entry(action.request.string("op"), target_of(action.request));
          },
          [&](const messages::Audit& action) {
            return entry(action.action, action.target, action.outcome, action.detail);
          },
      },
      request.action);
}

// Inside a handler: the answer to a request that has failed. A failure of storage goes on unwinding.
wire::Error error_being_handled() {
  try {
    throw;
  } catch (const wire::Refusal& refusal) {
    return refusal.error();
  } catch (const json::Error& wrong) {
    return wire::make_error(wire::code::kInvalidRequest, wrong.what());
  } catch (const store::StorageFull&) {
    return wire::make_error(wire::code::kStorageFull, "the broker's disk is full");
  }
}

}  // namespace

Engine::Engine(std::shared_ptr<const config::Config> config, size_t cores, Now now,
               const store::Options& options)
    : store_(config->storage.sqlite_path, options),
      outbox_(cores),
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

push::Service& Engine::require_push() {
  if (!push_) throw wire::Refusal(push::kPushDisabled, "push is off on this broker; see [push] enabled");
  return *push_;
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
  wire::Outcome outcome;
  try {
    if (!push::is_lease_operation(request.body.string("op"))) {
      throw wire::Refusal(wire::code::kUnknownOperation, "the data plane has no such operation");
    }
    outcome = require_push().handle_lease_operation(*session.principal, request.body, now);
  } catch (const Failure&) {
    outcome = error_being_handled();
  }
  const messages::Frames response = outbox_.encode(
      session.recipient, [&](ByteBuffer& out) { wire::append_response(out, request.id, outcome); });
  outbox_.send(session.recipient, messages::Response{response});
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
            if (!handle_push(action, now)) replies_.emplace_back(manage(action, now));
          },
          [&](const messages::Reconfigure& change) { exchange_.reconfigure(change.config); },
          [](const messages::Stop&) {},
      },
      request);
}

// These come by the thousand and change no permission, so they are not audited.
bool Engine::handle_push(const messages::Manage& request, Now now) {
  const auto* operation = std::get_if<messages::Operation>(&request.action);
  if (operation == nullptr || !push::is_delivery_operation(operation->request.string("op"))) return false;
  try {
    if (auto result = require_push().handle_delivery_operation(request.ticket, operation->request, now)) {
      replies_.emplace_back(messages::Done{request.ticket, std::move(*result)});
    }
  } catch (const Failure&) {
    replies_.emplace_back(messages::Done{request.ticket, error_being_handled()});
  }
  return true;
}

messages::Done Engine::manage(const messages::Manage& request, Now now) {
  store::AuditEntry entry = audit_entry_for(request, now);
  wire::Error error;
  try {
    messages::Done done = perform(request, entry, now);
    done.ticket = request.ticket;
    return done;
  } catch (const Failure&) {
    error = error_being_handled();
  }
  entry.outcome = error.code;
  entry.detail = error.message;
  store_.audit.add_if_room(entry);
  return {request.ticket, std::move(error)};
}

messages::Done Engine::perform(const messages::Manage& request, const store::AuditEntry& entry, Now now) {
  return std::visit(
      Overloaded{
          [&](const messages::Provision& action) { return directory_.provision(action, entry, now); },
          [&](const messages::DeletePrincipal& action) { return directory_.erase(action, entry, now); },
          [&](const messages::Operation& action) {
            return messages::Done{.outcome = operations_.run(action.request, entry, now)};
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
