#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "broker/control/core_client.h"
#include "broker/messages/storage_links.h"

namespace pssp::control {

// The control thread's side of the persistence thread. Each question's callback is called once, from a later
// turn, unless storage fails. The cuts that answers carry are made here, even if the asker has gone.
class StorageClient {
 public:
  using OnFound = std::function<void(messages::PrincipalPtr)>;
  using Admission = std::variant<messages::Admitted, wire::Error>;
  using OnAdmission = std::function<void(Admission)>;
  using Action = decltype(messages::Manage::action);
  using OnDone = std::function<void(messages::Done)>;

  StorageClient(messages::StorageLinks& links, CoreClient& cores) : links_(links), cores_(cores) {}

  void find_principal(messages::FindPrincipal question, OnFound on_found);
  // If storage fails, the callback gets a refusal.
  void admit(messages::Admit question, OnAdmission on_admission);
  // `on_done` comes after the cores have confirmed the answer's cut or regrant.
  void manage(std::string actor, Action action, OnDone on_done);
  void tell(messages::ControlRequest message) { links_.requests.send(std::move(message)); }

  // Whether the disk has stalled for so long that new logins and requests are to be refused rather than
  // queued.
  bool is_overloaded() const { return finds_.size() + managed_.size() >= kMaxUnanswered; }
  bool is_admitting() const { return !admissions_.empty(); }
  bool has_unsent() const { return links_.requests.is_backed_up(); }

  // Saves some of the times at which principals were last seen, if that is due. Each turn.
  void save_sightings(Instant now);
  // For a stop.
  void save_all_sightings();

  // Each turn. Returns the cause, once, if storage has failed.
  std::optional<std::string> poll(Instant now);
  void flush() { links_.requests.flush(); }

  const messages::StorageStats& stats() const { return stats_; }
  Instant last_heard() const { return last_heard_; }
  size_t queue_depth() const { return links_.requests.depth(); }

 private:
  static constexpr size_t kMaxUnanswered = 65'536;
  // Sightings are saved in small batches, so that a fleet's logins cost its messages nothing.
  static constexpr std::chrono::seconds kSightingsInterval{60};
  static constexpr std::chrono::milliseconds kPauseBetweenSightings{250};
  static constexpr size_t kSightingsPerBatch = 128;

  void on_done(messages::Done done);
  void refuse_admissions();

  messages::StorageLinks& links_;
  CoreClient& cores_;
  std::map<messages::SessionId, OnFound> finds_;
  std::map<messages::SessionId, OnAdmission> admissions_;
  std::map<messages::Ticket, OnDone> managed_;
  messages::Ticket last_ticket_ = 0;
  messages::StorageStats stats_;
  Instant last_heard_ = Clock::now();
  Instant next_sightings_ = Clock::now() + kSightingsInterval;
};

// What every client is told once storage has failed. The cause is for the log alone.
wire::Error storage_failed_error();

}  // namespace pssp::control
