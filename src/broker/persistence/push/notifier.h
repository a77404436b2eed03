#pragma once

#include <list>
#include <span>

#include "broker/persistence/push/leases.h"
#include "broker/persistence/push/requests.h"

namespace pssp::push {

// The answer to every push operation while push is off.
wire::Error disabled_error();

// Push as the persistence thread sees it: the operations, and the work that falls due. It exists only while
// push is on.
class Notifier {
 public:
  using Ticket = uint64_t;
  using Reply = std::function<void(Ticket, json::Object)>;

  // `reply` gives the result of a claim that had to wait.
  Notifier(store::Store& store, const delivery::Settings& settings, delivery::CursorSet& cursors, Reply reply,
           const Now& now);

  wire::Outcome handle_lease_operation(const auth::PackedPrincipal& caller, LeaseOperation operation,
                                       const json::Object& request, const Now& now);
  // Nothing if the result comes later.
  std::optional<wire::Outcome> handle_wake_operation(Ticket ticket, const messages::WakeOperation& operation,
                                                     const Now& now);

  // After their commit. It writes nothing.
  void on_stored(std::span<const store::Posting> postings, const Now& now);
  void forget_principal(int64_t principal) { leases_.forget_principal(principal); }

  void tick(const Now& now, store::Budget& budget);
  Instant next_due() const;
  // For a clean stop. False if the disk is full.
  bool save();

 private:
  struct WaitingClaim {
    Ticket ticket;
    size_t limit;
    Instant deadline;
  };

  std::optional<wire::Outcome> claim_or_wait(Ticket ticket, const messages::ClaimWakes& request,
                                             const Now& now);
  std::optional<json::Object> try_claim(const WaitingClaim& claim, const Now& now);
  json::Object revalidate(const messages::RevalidateWakes& request, const Now& now);
  json::Object finish(const messages::FinishWakes& request, const Now& now);
  void keep_house(const Now& now, store::Budget& budget);

  const config::Push settings_;
  const Duration longest_wait_;
  Reply reply_;
  const store::TopicTable& topics_;
  uint64_t retirements_ = 0;  // Of topics_, as far as the schedule knows.
  CursorInboxes inboxes_;
  WakeSchedule schedule_;
  Leases leases_;
  std::list<WaitingClaim> waiting_;
  Instant next_save_ = kNever;
  Instant next_sweep_;
};

}  // namespace pssp::push
