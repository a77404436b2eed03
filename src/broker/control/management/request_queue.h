#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "broker/control/deadlines.h"
#include "broker/control/hash_pool.h"
#include "broker/control/management/operations.h"
#include "broker/control/settings.h"
#include "broker/control/storage_client.h"

namespace pssp::control {

// Carries out the requests of one management connection. They overlap, but take effect and are answered in
// the order in which they came; only one that waits for work steps out of that order. Destroying the queue
// withdraws the requests that have not started.
class RequestQueue {
 public:
  static constexpr size_t kMaxRequests = 128;

  struct Services {
    const Settings& settings;
    Deadlines& deadlines;
    HashPool& hashes;
    StorageClient& storage;
    CoreClient& cores;
    Instant started;  // When the broker started.
  };

  // What the queues of all management connections remember together.
  struct History {
    std::map<std::string, uint64_t> outcomes{{"ok", 0}};  // How many answers were "ok", or each error code.
    std::map<std::string, Instant> next_stats_audit;      // By service ID, on the clock of Deadlines.
  };

  // `services` and `history` outlive the queue. `respond` gets RESPONSE frames. It is called only from
  // poll(), and does not destroy the queue.
  RequestQueue(const Services& services, History& history, std::string service_id,
               std::function<void(std::string_view)> respond);
  RequestQueue(const RequestQueue&) = delete;
  RequestQueue& operator=(const RequestQueue&) = delete;
  ~RequestQueue();

  // The queue must not be full.
  void add(const wire::Request& request);
  bool is_full() const { return entries_.size() >= kMaxRequests; }
  bool is_empty() const { return entries_.empty(); }

  // Each turn: starts what may start, and answers what is finished or overdue.
  void poll();

 private:
  struct Entry {
    int64_t id = 0;
    management::Decision decision;
    Instant deadline;               // On the clock of Deadlines.
    bool is_barrier = false;        // It reads or changes the control thread's state, so it runs alone.
    bool may_be_overtaken = false;  // It waits for work, so later answers do not wait for it.
    bool started = false;
    std::optional<HashPool::JobId> hash_job;
    std::string password;
    std::string password_hash;
    std::optional<wire::Outcome> outcome;
  };
  // Callbacks hold weak references, since an entry goes when it times out or its connection ends.
  using EntryPtr = std::shared_ptr<Entry>;
  using ServiceCheck = std::optional<wire::Error> (*)(const config::Service&, const auth::PrincipalSpec&);

  void prepare_password(Entry& entry);
  // Returns whether it answered any request.
  bool answer_finished();
  void time_out(Entry& entry);
  void start_eligible();
  void start(const EntryPtr& entry);
  void provision(const EntryPtr& entry, messages::Provision& request);
  void rotate_password(const EntryPtr& entry, messages::RotatePassword& request);
  void delete_principal(const EntryPtr& entry, messages::DeletePrincipal& request);
  void get_principal(const EntryPtr& entry, messages::GetPrincipal& request);
  void close_connection(const EntryPtr& entry, messages::SessionId session);
  void report_stats_to(const EntryPtr& entry);
  void forward(const EntryPtr& entry, StorageClient::Action action);
  // The same, and a successful result gets the entry's password.
  void forward_with_password(const EntryPtr& entry, StorageClient::Action action, bool only_if_created);
  // Audits `outcome`, and makes it the answer once that is stored.
  void conclude(const EntryPtr& entry, wire::Outcome outcome);
  // It keeps its snapshot of the configuration alive, so a check on the persistence thread may hold it.
  std::shared_ptr<const config::Service> service() const;
  messages::StoredPrincipalCheck stored_principal_check(ServiceCheck check) const;

  const Services& services_;
  History& history_;
  const std::string service_id_;
  const std::function<void(std::string_view)> respond_;
  std::list<EntryPtr> entries_;
  Timer wake_up_;
};

}  // namespace pssp::control
