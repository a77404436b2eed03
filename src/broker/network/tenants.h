#pragma once

#include <absl/container/flat_hash_map.h>

#include "broker/messages/control_link.h"
#include "broker/network/publish_queue.h"
#include "broker/network/throttle.h"
#include "broker/network/uploads.h"

namespace pssp::network {

class Tenants;

// A principal on one core: what its sessions there have in common while they publish.
struct Tenant {
  Tenant(Tenants& table, const messages::Terms& terms, io::TimerQueue<Throttle*>& timers)
      : table(table), principal(terms.principal), throttle(timers) {}

  Tenants& table;
  const std::shared_ptr<const auth::PackedPrincipal> principal;
  Throttle throttle;
  PublishQueue::Share share;
  Uploads::Share uploads;
  PublishQueue::Load published;   // Whole PUBLISH frames of either QoS, since the last report.
  float messages_per_second = 0;  // These three are of the time between the last two reports.
  float bytes_per_second = 0;
  bool was_throttled = false;
  uint32_t holds = 0;
};

// The principals that have published on one core lately.
class Tenants {
 public:
  struct Leaver {
    void operator()(Tenant* tenant) const;
  };
  // A session's hold on its tenant, which ends with the last of these. It must not outlive the table.
  using Hold = std::unique_ptr<Tenant, Leaver>;

  Hold join(const messages::Terms& terms);

  // When wake_throttles() next has something to do.
  Instant next_deadline() const { return timers_.next_deadline(); }
  // One stage of the turn.
  void wake_throttles(WorkBudget& work, Instant now);

  // Keeps the principal's latest refusal for the next report, even if its sessions end before that.
  void note_refusal(const auth::PackedPrincipal& principal, const wire::Error& error,
                    std::string_view subject, Instant now);

  // Adds the busiest, the throttled and the refusals to `stats`, which has its interval, and starts counting
  // afresh.
  void report(messages::CoreStats& stats);
  messages::PrincipalInspected inspect(const messages::InspectPrincipal& question) const;

 private:
  io::TimerQueue<Throttle*> timers_;
  absl::flat_hash_map<int64_t, std::unique_ptr<Tenant>> by_principal_id_;
  absl::flat_hash_map<int64_t, messages::Refusal> refusals_;  // By principal ID.
};

}  // namespace pssp::network
