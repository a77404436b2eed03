#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "broker/auth/packed_principal.h"
#include "broker/config/config.h"
#include "broker/messages/core_messages.h"
#include "broker/messages/management_requests.h"
#include "broker/messages/mqtt_login.h"

// What the control thread and the persistence thread say to each other.
//
// Sessions are cut by the control thread alone. It hands sessions to the cores, so its order to cut one
// cannot overtake the session itself.
namespace pssp::messages {

// Pairs an answer with its question. The control thread chooses it.
using Ticket = uint64_t;

using PrincipalPtr = std::shared_ptr<const auth::Principal>;
using PackedPrincipalPtr = std::shared_ptr<const auth::PackedPrincipal>;

// ---- Control to persistence

// The first step of a login. Answered by PrincipalFound.
struct FindPrincipal {
  SessionId session;
  std::string client_id;
};

// The last step, once the password is verified. Answered by Admitted or NotAdmitted.
struct Admit {
  SessionId session;
  PrincipalPtr verified;  // The principal as it was checked. If its password has changed, the login fails.
  std::string producer_id;
  uint32_t core;
  std::optional<MqttAdmit> mqtt;  // Absent for PSSP.
};

// Ends an admitted session that will never reach its core. A session that does is ended by the core.
struct Abandon {
  SessionId session;
};

// An audit entry for a request that the control thread has refused, or has carried out itself. Its result is
// empty.
struct Audit {
  std::string action;
  std::string target;
  std::string outcome;  // "ok", or an error code.
  std::string detail;
};

// When principals were last connected, so that a restart does not forget it. Its result is empty.
struct SaveLastSeen {
  struct Sighting {
    int64_t principal_id;
    uint64_t unix_ms;
  };
  std::vector<Sighting> sightings;
};

// A management request that has passed the service's allow-list. Answered by Done. The persistence thread
// audits the kinds before WakeOperation itself, whatever their outcome.
struct Manage {
  Ticket ticket;
  std::string actor;  // The service_id.
  std::variant<Provision, RotatePassword, UpdateGrants, DeletePrincipal, GetPrincipal, StorageOperation,
               WakeOperation, Audit, SaveLastSeen>
      action;
};

struct Reconfigure {
  std::shared_ptr<const config::Config> config;
};

// Sent once the cores have ended every session and flushed their pipes. What is queued is stored,
// acknowledgements are saved, and the thread returns.
struct Stop {};

using ControlRequest = std::variant<FindPrincipal, Admit, Abandon, Manage, Reconfigure, Stop>;

// ---- Persistence to control

// Sessions that can no longer publish or receive at QoS 1, and that their cores must end with this fatal
// error.
struct Cut {
  std::vector<SessionId> sessions;
  wire::Error error;
};

struct PrincipalFound {
  SessionId session;
  PrincipalPtr principal;  // Null if there is none.
};

struct Admitted {
  SessionId session;
  PackedPrincipalPtr principal;             // As it is stored now, which may be newer than Admit's.
  std::optional<uint64_t> last_publish_id;  // Only for a session with a producerId.
  Cut replaced;                             // The older session with the same producerId, if any.
  bool session_present = false;             // It resumes a lasting MQTT session.
};

struct NotAdmitted {
  SessionId session;
  wire::Error error;
};

// Sessions that stay connected, and that their cores must hold to the principal's new grants.
struct Regrant {
  std::vector<SessionId> sessions;
  PackedPrincipalPtr principal;
};

// The ticket of a Done that nobody asked for, such as a principal's expiry.
inline constexpr Ticket kNoTicket = 0;

// The RESPONSE goes out once the cores have confirmed `cut` or `regrant`. At most one of them has sessions.
struct Done {
  Ticket ticket;
  // The control thread adds a new password to it, and to GetPrincipal's what it knows of the connections.
  wire::Outcome outcome;
  Cut cut;
  Regrant regrant;
  PrincipalPtr found;  // GetPrincipal's principal.
};

// Nothing more will be stored or acknowledged, and the thread has returned. The broker ends its sessions with
// storage_failed, and exits with the cause.
struct StorageFailed {
  std::string cause;
};

using ControlReply = std::variant<PrincipalFound, Admitted, NotAdmitted, Done, StorageFailed>;

}  // namespace pssp::messages
