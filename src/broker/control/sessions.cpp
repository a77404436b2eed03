#include "broker/control/sessions.h"

#include <algorithm>

#include "common/base/overloaded.h"

namespace pssp::control {

Sessions::Sessions(messages::CoreLinks& links, Endings& endings)
    : links_(links), endings_(endings), cores_(links.size(), CoreState{.last_heard = Clock::now()}) {}

uint32_t Sessions::reserve() {
  const auto by_load = [](const CoreState& a, const CoreState& b) { return a.sessions < b.sessions; };
  const auto emptiest = std::min_element(cores_.begin(), cores_.end(), by_load);
  ++emptiest->sessions;
  return emptiest - cores_.begin();
}

void Sessions::hand_over(std::unique_ptr<messages::Adopt> session, uint32_t core, std::string_view address,
                         config::Security security) {
  PSSP_CHECK(!stopping_);
  ++total_logins_;
  sessions_.emplace(session->terms.session,
                    SessionInfo{session->terms.principal, std::pmr::string(address, &pool_), security, core,
                                unix_milliseconds()});
  links_.control(core).orders.send(std::move(session));
}

void Sessions::cut(const messages::Cut& cut, std::function<void()> confirmed) {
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

void Sessions::stop(const messages::StopCore& order) {
  stopping_ = true;
  for (size_t core = 0; core < cores_.size(); ++core) {
    if (!cores_[core].stopped) links_.control(core).orders.send(order);
  }
}

bool Sessions::has_stopped() const {
  return std::all_of(cores_.begin(), cores_.end(), [](const CoreState& core) { return core.stopped; });
}

void Sessions::poll(Instant now) {
  for (size_t core = 0; core < cores_.size(); ++core) {
    CoreState& state = cores_[core];
    while (std::optional<messages::CoreReport> report = links_.control(core).reports.receive()) {
      state.last_heard = now;
      std::visit(Overloaded{[](const messages::Adopted&) {},
                            [&](const messages::SessionClosed& closed) { on_closed(now, closed); },
                            [&](const messages::CutConfirmed& cut) { on_confirmed(cut.ticket); },
                            [&](messages::CoreStats& stats) { state.stats = std::move(stats); },
                            [&](const messages::Stopped&) { state.stopped = true; }},
                 *report);
    }
  }
}

void Sessions::flush() {
  for (size_t core = 0; core < cores_.size(); ++core) links_.control(core).orders.flush();
}

size_t Sessions::count() const {
  size_t total = 0;
  for (const CoreState& core : cores_) total += core.sessions;
  return total;
}

void Sessions::on_closed(Instant now, const messages::SessionClosed& closed) {
  const auto entry = sessions_.extract(closed.session);
  PSSP_CHECK(entry);
  const SessionInfo& info = entry.mapped();
  release(info.core);
  endings_.record(now, stage::kSession, closed.reason, closed.detail,
                  {{"address", std::string_view(info.address)},
                   {"client_id", info.principal->client_id},
                   {"connection_id", closed.session}});
}

void Sessions::on_confirmed(messages::Ticket ticket) {
  if (--cuts_.at(ticket).cores == 0) cuts_.extract(ticket).mapped().confirmed();
}

}  // namespace pssp::control
