#pragma once

#include <absl/container/btree_set.h>

#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <string>
#include <vector>

#include "broker/control/address_counts.h"
#include "broker/control/allowances.h"
#include "broker/control/endings.h"
#include "broker/control/mapped_memory.h"
#include "broker/control/principal_histories.h"
#include "broker/messages/core_links.h"

namespace pssp::control {

// What the control thread knows about a session.
struct SessionInfo {
  messages::PackedPrincipalPtr principal;
  AddressCounts::Place place;
  uint64_t connected_unix_ms;
  uint32_t core;
  config::Security security;
  config::Protocol protocol;
  uint16_t address_bytes;
  std::pmr::string names;  // The address, and then the Client Identifier.

  std::string_view address() const { return std::string_view(names).substr(0, address_bytes); }
  // Empty for PSSP.
  std::string_view client_identifier() const { return std::string_view(names).substr(address_bytes); }
};

// The control thread's side of the network cores: it gives them sessions and orders, takes their reports,
// and knows which session is on which core.
class CoreClient {
 public:
  struct CoreState {
    size_t sessions = 0;        // Including the slots that are reserved for logins.
    messages::CoreStats stats;  // The core's last report.
    Instant last_heard;
    bool stopped = false;
  };

  // Where a session came from.
  struct Origin {
    std::string_view address;
    AddressCounts::Place place;
    config::Security security;
    config::Protocol protocol = config::Protocol::pssp;
  };

  // What a principal published in the last second, on all cores together.
  struct Rates {
    double messages_per_second = 0;
    double bytes_per_second = 0;
    bool throttled = false;
  };

  CoreClient(messages::CoreLinks& links, Allowances& allowances, Endings& endings);

  // Reserves a slot on the core with the fewest sessions, and returns that core. The slot is either used by
  // hand_over() or given back by release().
  uint32_t reserve();
  void release(uint32_t core) { --cores_[core].sessions; }
  // Adds the principal's allowance to the session's terms, and sends it to `core`. Not allowed after stop().
  void hand_over(std::unique_ptr<messages::Adopt> session, uint32_t core, Origin origin);

  // Ends the sessions. Calls `confirmed`, possibly at once, when none of them can publish or receive any
  // more. After stop() it does neither.
  void cut(const messages::Cut& cut, std::function<void()> confirmed = [] {});

  // The same for sessions that stay: `confirmed` comes when all are held to their new grants.
  void regrant(const messages::Regrant& regrant, std::function<void()> confirmed);
  // Asks every core. When `on_rates` is called, histories() has the principal's last refusal too. After
  // stop() it is never called.
  void inspect(int64_t principal_id, std::function<void(const Rates&)> on_rates);

  // `code` is what the client was told, and `detail` what the log says.
  void note_failed_login(const auth::Principal& principal, std::string_view code, std::string_view detail,
                         std::string_view address);
  PrincipalHistories& histories() { return histories_; }

  void stop(const messages::StopCore& order);
  bool has_stopped() const;

  // poll() takes the cores' reports at the start of each turn, and flush() sends the orders at its end.
  void poll(Instant now);
  void flush();

  // Null if the session has ended, or has not been handed over.
  const SessionInfo* find(messages::SessionId session) const;
  // Up to `limit` sessions with IDs above `after`, in order: those of `client_id`, or all if that is empty.
  std::vector<messages::SessionId> list(std::string_view client_id, messages::SessionId after,
                                        size_t limit) const;

  // Including the slots that are reserved for logins.
  size_t session_count() const;
  uint64_t total_logins() const { return total_logins_; }
  const std::vector<CoreState>& states() const { return cores_; }
  messages::MemoryBudget& budget() const { return links_.budget(); }

 private:
  using Listing = std::pair<std::string_view, messages::SessionId>;  // A client ID, and a session of it.

  struct PendingCut {
    size_t cores;  // How many have yet to confirm it.
    std::function<void()> confirmed;
  };

  struct PendingInspection {
    size_t cores;  // How many have yet to answer.
    Rates rates;
    std::function<void(const Rates&)> on_rates;
  };

  // Sends each core that has some of the sessions make_order(ticket, those sessions).
  template <typename MakeOrder>
  void order_sessions(const std::vector<messages::SessionId>& sessions, MakeOrder make_order,
                      std::function<void()> confirmed);
  void on_stats(CoreState& state, messages::CoreStats stats);
  void on_inspected(const messages::PrincipalInspected& answer);
  void note_refusal(const messages::Refusal& refusal);
  void on_closed(Instant now, const messages::SessionClosed& closed);
  void on_confirmed(messages::Ticket ticket);

  messages::CoreLinks& links_;
  Allowances& allowances_;
  Endings& endings_;
  std::vector<CoreState> cores_;
  MappedPool pool_;
  std::pmr::map<messages::SessionId, SessionInfo> sessions_{&pool_};
  // Each client ID points into the principal that the session's entry holds.
  absl::btree_set<Listing, std::less<>, std::pmr::polymorphic_allocator<Listing>> by_client_id_{&pool_};
  std::map<messages::Ticket, PendingCut> cuts_;
  std::map<messages::Ticket, PendingInspection> inspections_;
  PrincipalHistories histories_;
  messages::Ticket last_ticket_ = 0;
  uint64_t total_logins_ = 0;
  bool stopping_ = false;
};

}  // namespace pssp::control
