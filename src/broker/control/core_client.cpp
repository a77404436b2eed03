#include "broker/control/core_client.h"

#include <algorithm>

#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::control {

CoreClient::CoreClient(messages::CoreLinks& links, Allowances& allowances, Endings& endings)
    : links_(links),
      allowances_(allowances),
      endings_(endings),
      cores_(links.size(), CoreState{.last_heard = Clock::now()}) {}

uint32_t CoreClient::reserve() {
  const auto by_load = [](const CoreState& a, const CoreState& b) { return a.sessions < b.sessions; };
  const auto emptiest = std::min_element(cores_.begin(), cores_.end(), by_load);
  ++emptiest->sessions;
  return emptiest - cores_.begin();
}

void CoreClient::hand_over(std::unique_ptr<messages::Adopt> session, uint32_t core, Origin origin) {
  PSSP_CHECK(!stopping_);
  ++total_logins_;
  messages::Terms& terms = session->terms;
  terms.allowance = allowances_.acquire(terms.principal->client_id, terms.principal->kind);
  const uint64_t unix_ms = unix_milliseconds();
  const std::string_view identifier = session->mqtt ? session->mqtt->client_identifier : std::string_view();
  sessions_.emplace(terms.session,
                    SessionInfo{.principal = terms.principal,
                                .place = std::move(origin.place),
                                .connected_unix_ms = unix_ms,
                                .core = core,
                                .security = origin.security,
                                .protocol = origin.protocol,
                                .address_bytes = static_cast<uint16_t>(origin.address.size()),
                                .names = std::pmr::string(concat(origin.address, identifier), &pool_)});
  by_client_id_.emplace(terms.principal->client_id, terms.session);
  histories_.note_seen(terms.principal->id, unix_ms);
  links_.control(core).orders.send(std::move(session));
}

template <typename MakeOrder>
void CoreClient::order_sessions(const std::vector<messages::SessionId>& sessions, MakeOrder make_order,
                                std::function<void()> confirmed) {
  if (stopping_) return;  // They are all ending, and nobody is left to be told.
  std::map<uint32_t, std::vector<messages::SessionId>> by_core;
  for (const messages::SessionId session : sessions) {
    const auto found = sessions_.find(session);
    if (found != sessions_.end()) by_core[found->second.core].push_back(session);
  }
  if (by_core.empty()) return confirmed();
  cuts_.emplace(++last_ticket_, PendingCut{by_core.size(), std::move(confirmed)});
  for (auto& [core, its_sessions] : by_core)
    links_.control(core).orders.send(make_order(last_ticket_, std::move(its_sessions)));
}

void CoreClient::cut(const messages::Cut& cut, std::function<void()> confirmed) {
  const auto make_order = [&cut](messages::Ticket ticket, std::vector<messages::SessionId> sessions) {
    return messages::CutSessions{ticket, {std::move(sessions), cut.error}};
  };
  order_sessions(cut.sessions, make_order, std::move(confirmed));
}

void CoreClient::regrant(const messages::Regrant& regrant, std::function<void()> confirmed) {
  const auto make_order = [&regrant](messages::Ticket ticket, std::vector<messages::SessionId> sessions) {
    return messages::ChangeGrants{ticket, std::move(sessions), regrant.principal};
  };
  order_sessions(regrant.sessions, make_order, std::move(confirmed));
}

void CoreClient::inspect(int64_t principal_id, std::function<void(const Rates&)> on_rates) {
  if (stopping_) return;
  inspections_.emplace(++last_ticket_, PendingInspection{cores_.size(), {}, std::move(on_rates)});
  for (size_t core = 0; core < cores_.size(); ++core)
    links_.control(core).orders.send(messages::InspectPrincipal{last_ticket_, principal_id});
}

void CoreClient::note_failed_login(const auth::Principal& principal, std::string_view code,
                                   std::string_view detail, std::string_view address) {
  histories_.note(principal.id, PrincipalHistories::Kind::failed_login,
                  {unix_milliseconds(), code, detail, address});
}

void CoreClient::stop(const messages::StopCore& order) {
  stopping_ = true;
  for (size_t core = 0; core < cores_.size(); ++core) {
    if (!cores_[core].stopped) links_.control(core).orders.send(order);
  }
}

bool CoreClient::has_stopped() const {
  return std::all_of(cores_.begin(), cores_.end(), [](const CoreState& core) { return core.stopped; });
}

void CoreClient::poll(Instant now) {
  for (size_t core = 0; core < cores_.size(); ++core) {
    CoreState& state = cores_[core];
    io::Pipe<messages::CoreReport>& reports = links_.control(core).reports;
    // A report that arrives meanwhile rings the doorbell, and is taken in the next turn.
    for (size_t waiting = reports.depth(); waiting > 0; --waiting) {
      messages::CoreReport report = reports.receive().value();
      state.last_heard = now;
      std::visit(Overloaded{[](const messages::Adopted&) {},
                            [&](const messages::PrincipalInspected& answer) { on_inspected(answer); },
                            [&](const messages::SessionClosed& closed) { on_closed(now, closed); },
                            [&](const messages::CutConfirmed& cut) { on_confirmed(cut.ticket); },
                            [&](messages::CoreStats& stats) { on_stats(state, std::move(stats)); },
                            [&](const messages::Stopped&) { state.stopped = true; }},
                 report);
    }
  }
}

void CoreClient::flush() {
  for (size_t core = 0; core < cores_.size(); ++core) links_.control(core).orders.flush();
}

const SessionInfo* CoreClient::find(messages::SessionId session) const {
  const auto found = sessions_.find(session);
  return found != sessions_.end() ? &found->second : nullptr;
}

std::vector<messages::SessionId> CoreClient::list(std::string_view client_id, messages::SessionId after,
                                                  size_t limit) const {
  std::vector<messages::SessionId> found;
  if (client_id.empty()) {
    for (auto next = sessions_.upper_bound(after); next != sessions_.end() && found.size() < limit; ++next) {
      found.push_back(next->first);
    }
    return found;
  }
  auto next = by_client_id_.upper_bound(Listing(client_id, after));
  for (; next != by_client_id_.end() && next->first == client_id && found.size() < limit; ++next) {
    found.push_back(next->second);
  }
  return found;
}

size_t CoreClient::session_count() const {
  size_t total = 0;
  for (const CoreState& core : cores_) total += core.sessions;
  return total;
}

void CoreClient::on_stats(CoreState& state, messages::CoreStats stats) {
  for (const messages::Refusal& refusal : stats.refusals) note_refusal(refusal);
  stats.refusals = {};
  state.stats = std::move(stats);
}

void CoreClient::on_inspected(const messages::PrincipalInspected& answer) {
  if (answer.refusal) note_refusal(*answer.refusal);
  PendingInspection& pending = inspections_.at(answer.ticket);
  pending.rates.messages_per_second += answer.messages_per_second;
  pending.rates.bytes_per_second += answer.bytes_per_second;
  pending.rates.throttled |= answer.throttled;
  --pending.cores;
  if (pending.cores > 0) return;
  const PendingInspection finished = std::move(pending);
  inspections_.erase(answer.ticket);
  finished.on_rates(finished.rates);
}

void CoreClient::note_refusal(const messages::Refusal& refusal) {
  const Now now = Now::read();
  const auto age = std::chrono::floor<std::chrono::microseconds>(now.steady - refusal.at);
  histories_.note(refusal.principal_id, PrincipalHistories::Kind::refusal,
                  {.unix_ms = (now.unix_us - age.count()) / 1000,
                   .reason = refusal.code,
                   .detail = refusal.message,
                   .subject = refusal.subject});
}

void CoreClient::on_closed(Instant now, const messages::SessionClosed& closed) {
  const auto entry = sessions_.extract(closed.session);
  PSSP_CHECK(entry);
  const SessionInfo& info = entry.mapped();
  release(info.core);
  by_client_id_.erase(Listing(info.principal->client_id, closed.session));
  allowances_.release(info.principal->client_id, now);
  const uint64_t unix_ms = unix_milliseconds();
  histories_.note_seen(info.principal->id, unix_ms);
  if (!stopping_) {
    histories_.note(info.principal->id, PrincipalHistories::Kind::disconnect,
                    {unix_ms, closed.reason, closed.detail, info.address()});
  }
  endings_.record(now, stage::kSession, closed.reason, closed.detail,
                  {{"address", info.address()},
                   {"client_id", info.principal->client_id},
                   {"connection_id", closed.session}});
}

void CoreClient::on_confirmed(messages::Ticket ticket) {
  PendingCut& pending = cuts_.at(ticket);
  --pending.cores;
  if (pending.cores == 0) cuts_.extract(ticket).mapped().confirmed();
}

}  // namespace pssp::control
