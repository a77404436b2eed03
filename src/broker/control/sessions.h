#pragma once

#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "broker/control/endings.h"
#include "broker/messages/core_links.h"

namespace pssp::control {

struct SessionInfo {
  messages::PrincipalPtr principal;
  std::pmr::string address;
  config::Security security;
  uint32_t core;
  uint64_t connected_unix_ms;
};

// The control thread's side of the network cores: which session is where, and the orders that they get.
class Sessions {
 public:
  struct CoreState {
    size_t sessions = 0;  // With the places that are reserved.
    messages::CoreStats stats;
    Instant last_heard;
    bool stopped = false;
  };

  Sessions(messages::CoreLinks& links, Endings& endings);

  // Reserves a place on the core that has fewest. It is used by hand_over() or given back by release().
  uint32_t reserve();
  void release(uint32_t core) { --cores_[core].sessions; }
  // Not after stop().
  void hand_over(std::unique_ptr<messages::Adopt> session, uint32_t core, std::string_view address,
                 config::Security security);

  // Calls `confirmed`, possibly at once, when none of the sessions can publish or receive any more.
  void cut(const messages::Cut& cut, std::function<void()> confirmed = [] {});

  void stop(const messages::StopCore& order);
  bool is_stopping() const { return stopping_; }
  bool has_stopped() const;

  // Each turn.
  void poll(Instant now);
  void flush();

  // With the places that are reserved.
  size_t count() const;
  uint64_t total_logins() const { return total_logins_; }
  const std::pmr::map<messages::SessionId, SessionInfo>& all() const { return sessions_; }
  const std::vector<CoreState>& cores() const { return cores_; }
  messages::MemoryBudget& budget() const { return links_.budget(); }

 private:
  struct PendingCut {
    size_t cores;
    std::function<void()> confirmed;
  };

  void on_closed(Instant now, const messages::SessionClosed& closed);
  void on_confirmed(messages::Ticket ticket);

  messages::CoreLinks& links_;
  Endings& endings_;
  std::vector<CoreState> cores_;
  // Packs them. Strewn among the logins of a storm, they would keep all of its pages resident.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::map<messages::SessionId, SessionInfo> sessions_{&pool_};
  std::map<messages::Ticket, PendingCut> cuts_;
  messages::Ticket last_ticket_ = 0;
  uint64_t total_logins_ = 0;
  bool stopping_ = false;
};

}  // namespace pssp::control
