#include "broker/control/management/request_queue.h"

#include "broker/control/management/allow_list.h"
#include "broker/control/management/inspection.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::control {
namespace {

constexpr std::chrono::minutes kStatsAuditInterval{1};

messages::Audit audit_entry(const management::Decision& decision, const wire::Outcome& outcome) {
  const auto* error = std::get_if<wire::Error>(&outcome);
  if (error == nullptr) return {decision.operation, decision.target, "ok", ""};
  return {decision.operation, decision.target, error->code, error->message};
}

wire::Error timeout_error(bool started) {
  return wire::make_error(
      wire::code::kRequestTimeout,
      concat("the request was not finished within request_timeout_seconds; ",
             started ? "its outcome is unknown" : "it had not been started", ", and a retry is safe"));
}

}  // namespace

RequestQueue::RequestQueue(const Services& services, History& history, std::string service_id,
                           std::function<void(std::string_view)> respond)
    : services_(services),
      history_(history),
      service_id_(std::move(service_id)),
      respond_(std::move(respond)),
      wake_up_(services.deadlines) {}

RequestQueue::~RequestQueue() {
  for (const EntryPtr& entry : entries_) {
    if (entry->hash_job) services_.hashes.cancel(*entry->hash_job);
  }
}

void RequestQueue::add(const wire::Request& request) {
  Entry& entry = *entries_.emplace_back(std::make_shared<Entry>());
  entry.id = request.id;
  entry.decision = management::decide(*services_.settings.find_service(service_id_), request.body);
  entry.deadline = services_.deadlines.now() + services_.settings.config->management->request_timeout;

  const management::Decision& decision = entry.decision;
  entry.is_barrier = decision.accepted<messages::Stats>() != nullptr ||
                     decision.accepted<messages::GetPrincipal>() != nullptr ||
                     decision.accepted<messages::ListConnections>() != nullptr ||
                     decision.accepted<messages::CloseConnection>() != nullptr;
  entry.may_be_overtaken =
      std::get_if<messages::ClaimWakes>(decision.accepted<messages::WakeOperation>()) != nullptr;
  const auto* provision = decision.accepted<messages::Provision>();
  if ((provision != nullptr && !provision->dry_run) ||
      decision.accepted<messages::RotatePassword>() != nullptr)
    prepare_password(entry);
}

// Even with keepPassword, since only the transaction finds out whether the principal is new.
void RequestQueue::prepare_password(Entry& entry) {
  entry.password = auth::generate_password();
  HashJob job{.password = entry.password, .cost = services_.settings.config->passwords.generated};
  entry.hash_job =
      services_.hashes.submit(HashPool::Priority::management, std::move(job), [&entry](HashResult result) {
        entry.hash_job.reset();
        entry.password_hash = std::move(result.hash);
        if (!entry.password_hash.empty()) return;
        entry.decision.action = wire::make_error(wire::code::kServerBusy, "the password could not be hashed");
      });
}

void RequestQueue::poll() {
  do {
    start_eligible();
  } while (answer_finished());
  if (entries_.empty()) return wake_up_.cancel();
  if (!wake_up_.is_set()) wake_up_.set(entries_.front()->deadline - services_.deadlines.now(), [] {});
}

bool RequestQueue::answer_finished() {
  ByteBuffer frames;
  bool is_next = true;
  for (auto position = entries_.begin(); position != entries_.end();) {
    Entry& entry = **position;
    if (!entry.outcome && services_.deadlines.now() >= entry.deadline) time_out(entry);
    if (!entry.outcome || !is_next) {
      is_next = is_next && entry.may_be_overtaken;
      ++position;
      continue;
    }
    const auto* error = std::get_if<wire::Error>(&*entry.outcome);
    ++history_.outcomes[error != nullptr ? error->code : "ok"];
    wire::append_response(frames, entry.id, *entry.outcome);
    position = entries_.erase(position);
  }
  if (frames.empty()) return false;
  respond_(frames.view());
  return true;
}

void RequestQueue::time_out(Entry& entry) {
  if (entry.hash_job) services_.hashes.cancel(*entry.hash_job);
  entry.hash_job.reset();
  entry.outcome = timeout_error(entry.started);
  entry.started = true;
}

// The persistence thread keeps the order of what it is sent, so only barriers wait for earlier answers.
void RequestQueue::start_eligible() {
  bool earlier_unfinished = false;
  for (const EntryPtr& entry : entries_) {
    if (!entry->started) {
      if (entry->hash_job || (entry->is_barrier && earlier_unfinished)) return;
      start(entry);
    }
    if (entry->outcome || entry->may_be_overtaken) continue;
    if (entry->is_barrier) return;
    earlier_unfinished = true;
  }
}

void RequestQueue::start(const EntryPtr& entry) {
  entry->started = true;
  if (services_.storage.is_overloaded()) {
    entry->outcome = wire::make_error(wire::code::kServerBusy, "storage is not keeping up");
    return;
  }
  if (const auto* refusal = std::get_if<wire::Error>(&entry->decision.action))
    return conclude(entry, *refusal);
  std::visit(Overloaded{[&](messages::Provision& request) { provision(entry, request); },
                        [&](messages::RotatePassword& request) { rotate_password(entry, request); },
                        [&](messages::UpdateGrants& request) {
                          request.may_touch = stored_principal_check(management::check_stored);
                          forward(entry, std::move(request));
                        },
                        [&](messages::DeletePrincipal& request) { delete_principal(entry, request); },
                        [&](messages::GetPrincipal& request) { get_principal(entry, request); },
                        [&](messages::StorageOperation& request) { forward(entry, std::move(request)); },
                        [&](messages::WakeOperation& request) { forward(entry, std::move(request)); },
                        [&](const messages::Stats&) { report_stats_to(entry); },
                        [&](const messages::ListConnections& request) {
                          conclude(entry, report_connections(services_.cores, request));
                        },
                        [&](const messages::CloseConnection& request) {
                          close_connection(entry, request.connection_id);
                        }},
             std::get<messages::ManagementRequest>(entry->decision.action));
}

void RequestQueue::provision(const EntryPtr& entry, messages::Provision& request) {
  request.password_hash = std::move(entry->password_hash);
  request.may_touch = stored_principal_check(management::check_stored);
  if (request.dry_run) return forward(entry, std::move(request));
  const bool keeps_password = request.keep_password;
  forward_with_password(entry, std::move(request), keeps_password);
}

void RequestQueue::rotate_password(const EntryPtr& entry, messages::RotatePassword& request) {
  request.password_hash = std::move(entry->password_hash);
  request.may_touch = stored_principal_check(management::check_stored_rights);
  forward_with_password(entry, std::move(request), /*only_if_created=*/false);
}

void RequestQueue::delete_principal(const EntryPtr& entry, messages::DeletePrincipal& request) {
  request.may_touch = stored_principal_check(management::check_stored);
  request.may_erase = [service = service(), client_id = request.client_id](std::string_view topic) {
    return management::check_erasable_for(*service, client_id, topic);
  };
  forward(entry, std::move(request));
}

// The persistence thread says what is stored, and then the cores what the principal is doing.
void RequestQueue::get_principal(const EntryPtr& entry, messages::GetPrincipal& request) {
  if (!management::has_permission(*service(), config::permission::kInspect))
    request.may_touch = stored_principal_check(management::check_stored);
  auto on_done = [&cores = services_.cores, weak = std::weak_ptr(entry)](messages::Done done) {
    if (!done.found) {
      if (const EntryPtr waiting = weak.lock()) waiting->outcome = std::move(done.outcome);
      return;
    }
    const int64_t id = done.found->id;
    cores.inspect(id, [&cores, weak, stored = std::move(done)](const CoreClient::Rates& rates) mutable {
      report_activity(cores, *stored.found, rates, std::get<json::Object>(stored.outcome));
      if (const EntryPtr waiting = weak.lock()) waiting->outcome = std::move(stored.outcome);
    });
  };
  services_.storage.manage(service_id_, std::move(request), std::move(on_done));
}

void RequestQueue::close_connection(const EntryPtr& entry, messages::SessionId session) {
  const SessionInfo* info = services_.cores.find(session);
  if (info == nullptr) {
    return conclude(entry,
                    wire::make_error(wire::code::kNotFound, concat("there is no connection ", session)));
  }
  const messages::Cut cut{
      {session}, wire::make_error(wire::code::kClosedByOperator, "an operator closed this connection")};
  const wire::Outcome closed = json::Object{{"closed", true}};
  messages::Audit audit = audit_entry(entry->decision, closed);
  audit.detail = concat("clientId ", info->principal->client_id);
  // The audit entry is due even if this queue has gone by then.
  services_.cores.cut(
      cut, [&storage = services_.storage, actor = service_id_, audit, closed, weak = std::weak_ptr(entry)] {
        storage.manage(actor, audit, [closed, weak](const messages::Done&) {
          if (const EntryPtr waiting = weak.lock()) waiting->outcome = closed;
        });
      });
}

// `pssp top` polls this, which would bury everything else in the audit trail.
void RequestQueue::report_stats_to(const EntryPtr& entry) {
  json::Object stats = report_stats(Clock::now() - services_.started, *services_.settings.config,
                                    services_.cores, services_.storage.stats());
  Instant& next_audit = history_.next_stats_audit[service_id_];
  if (services_.deadlines.now() < next_audit) {
    entry->outcome = std::move(stats);
    return;
  }
  next_audit = services_.deadlines.now() + kStatsAuditInterval;
  conclude(entry, std::move(stats));
}

void RequestQueue::forward(const EntryPtr& entry, StorageClient::Action action) {
  services_.storage.manage(service_id_, std::move(action),
                           [weak = std::weak_ptr(entry)](messages::Done done) {
                             if (const EntryPtr waiting = weak.lock())
                               waiting->outcome = std::move(done.outcome);
                           });
}

void RequestQueue::forward_with_password(const EntryPtr& entry, StorageClient::Action action,
                                         bool only_if_created) {
  auto on_done = [weak = std::weak_ptr(entry), only_if_created](messages::Done done) {
    const EntryPtr waiting = weak.lock();
    if (!waiting) return;
    auto* result = std::get_if<json::Object>(&done.outcome);
    if (result != nullptr && (!only_if_created || result->boolean("created")))
      result->set("password", waiting->password);
    waiting->outcome = std::move(done.outcome);
  };
  services_.storage.manage(service_id_, std::move(action), std::move(on_done));
}

void RequestQueue::conclude(const EntryPtr& entry, wire::Outcome outcome) {
  messages::Audit audit = audit_entry(entry->decision, outcome);
  services_.storage.manage(
      service_id_, std::move(audit),
      [weak = std::weak_ptr(entry), answer = std::move(outcome)](const messages::Done&) mutable {
        if (const EntryPtr waiting = weak.lock()) waiting->outcome = std::move(answer);
      });
}

std::shared_ptr<const config::Service> RequestQueue::service() const {
  return {services_.settings.config, services_.settings.find_service(service_id_)};
}

messages::StoredPrincipalCheck RequestQueue::stored_principal_check(ServiceCheck check) const {
  return [check, entry = service()](const auth::Principal& stored) { return check(*entry, stored); };
}

}  // namespace pssp::control
