#include "broker/control/core_client.h"

#include <algorithm>

#include "common/base/overloaded.h"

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
  terms.allowance = allowances_.acquire(*terms.principal);
  sessions_.emplace(terms.session,
                    SessionInfo{terms.principal, std::pmr::string(origin.address, &pool_),
                                std::move(origin.place), origin.security, core, unix_milliseconds()});
  by_client_id_.emplace(terms.principal->client_id, terms.session);
  links_.control(core).orders.send(std::move(session));
}

void CoreClient::cut(const messages::Cut& cut, std::function<void()> confirmed) {
  if (stopping_) return;  // They are all ending, and nobody is left to be told.
  std::map<uint32_t, std::vector<messages::SessionId>> by_core;
  for (const messages::SessionId session : cut.sessions) {
    const auto found = sessions_.find(session);
    if (found != sessions_.end()) by_core[found->second.core].push_back(session);
  }
  if (by_core.empty()) return confirmed();
  cuts_.emplace(++last_ticket_, PendingCut{by_core.size(), std::move(confirmed)});
  for (auto& [core, sessions] : by_core) {
    links_.control(core).orders.send(messages::CutSessions{last_ticket_, {std::move(sessions), cut.error}});
  }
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
      std::visit(Overloaded{[](const messages::Adopted&) {}, [](const messages::PrincipalInspected&) {},
                            [&](const messages::SessionClosed& closed) { on_closed(now, closed); },
                            [&](const messages::CutConfirmed& cut) { on_confirmed(cut.ticket); },
                            [&](messages::CoreStats& stats) { state.stats = std::move(stats); },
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
  auto next = by_client_id_.upper_bound({client_id, after});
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

void CoreClient::on_closed(Instant now, const messages::SessionClosed& closed) {
  const auto entry = sessions_.extract(closed.session);
  PSSP_CHECK(entry);
  const SessionInfo& info = entry.mapped();
  release(info.core);
  by_client_id_.erase({info.principal->client_id, closed.session});
  allowances_.release(info.principal->client_id, now);
  endings_.record(now, stage::kSession, closed.reason, closed.detail,
                  {{"address", std::string_view(info.address)},
                   {"client_id", info.principal->client_id},
                   {"connection_id", closed.session}});
}

void CoreClient::on_confirmed(messages::Ticket ticket) {
  PendingCut& pending = cuts_.at(ticket);
  --pending.cores;
  if (pending.cores == 0) cuts_.extract(ticket).mapped().confirmed();
}

}  // namespace pssp::control
