#include "broker/control/storage_client.h"

#include "common/base/overloaded.h"

namespace pssp::control {
namespace {

template <typename Callback>
Callback take_callback(std::map<uint64_t, Callback>& waiting, uint64_t key) {
  auto entry = waiting.extract(key);
  PSSP_CHECK(entry);
  return std::move(entry.mapped());
}

}  // namespace

wire::Error storage_failed_error() {
  return wire::make_error(wire::code::kStorageFailed, "the broker's storage has failed, and it is stopping");
}

void StorageClient::find_principal(messages::FindPrincipal question, OnFound on_found) {
  finds_.emplace(question.session, std::move(on_found));
  tell(std::move(question));
}

void StorageClient::admit(messages::Admit question, OnAdmission on_admission) {
  admissions_.emplace(question.session, std::move(on_admission));
  tell(std::move(question));
}

void StorageClient::manage(std::string actor, Action action, OnDone on_done) {
  managed_.emplace(++last_ticket_, std::move(on_done));
  tell(messages::Manage{last_ticket_, std::move(actor), std::move(action)});
}

std::optional<std::string> StorageClient::poll(Instant now) {
  while (std::optional<messages::StorageStats> stats = links_.stats.receive()) {
    stats_ = std::move(*stats);
    last_heard_ = now;
  }
  std::optional<std::string> failure;
  const Overloaded on_reply{
      [&](messages::PrincipalFound& found) {
        take_callback(finds_, found.session)(std::move(found.principal));
      },
      [&](messages::Admitted& admitted) {
        cores_.cut(admitted.replaced);
        const OnAdmission on_admission = take_callback(admissions_, admitted.session);
        on_admission(std::move(admitted));
      },
      [&](messages::NotAdmitted& refused) { take_callback(admissions_, refused.session)(refused.error); },
      [&](messages::Done& done) { on_done(std::move(done)); },
      [&](messages::StorageFailed& failed) { failure = std::move(failed.cause); }};
  // A reply that arrives meanwhile rings the doorbell, and is taken in the next turn.
  for (size_t waiting = links_.replies.depth(); waiting > 0; --waiting) {
    messages::ControlReply reply = links_.replies.receive().value();
    std::visit(on_reply, reply);
  }
  if (failure) refuse_admissions();
  return failure;
}

void StorageClient::on_done(messages::Done done) {
  const messages::Cut cut = std::move(done.cut);
  const messages::Regrant regrant = std::move(done.regrant);
  if (done.ticket == messages::kNoTicket) return cores_.cut(cut);
  OnDone callback = take_callback(managed_, done.ticket);
  auto confirmed = [callback = std::move(callback), done = std::move(done)]() mutable {
    callback(std::move(done));
  };
  if (regrant.sessions.empty()) {
    cores_.cut(cut, std::move(confirmed));
  } else {
    cores_.regrant(regrant, std::move(confirmed));
  }
}

void StorageClient::save_sightings(Instant now) {
  PrincipalHistories& histories = cores_.histories();
  if (now < next_sightings_ || !histories.has_unsaved_sightings()) return;
  next_sightings_ = kNever;
  manage("", histories.take_unsaved_sightings(kSightingsPerBatch), [this](const messages::Done&) {
    const bool has_more = cores_.histories().has_unsaved_sightings();
    next_sightings_ = Clock::now() + (has_more ? kPauseBetweenSightings : kSightingsInterval);
  });
}

void StorageClient::save_all_sightings() {
  PrincipalHistories& histories = cores_.histories();
  while (histories.has_unsaved_sightings())
    manage("", histories.take_unsaved_sightings(8 * kSightingsPerBatch), [](const messages::Done&) {});
}

void StorageClient::refuse_admissions() {
  for (const auto& [session, on_admission] : std::exchange(admissions_, {})) {
    on_admission(storage_failed_error());
  }
}

}  // namespace pssp::control
