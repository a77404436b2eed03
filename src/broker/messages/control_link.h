#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "broker/messages/control_messages.h"
#include "broker/messages/stats.h"
#include "broker/messages/terms.h"
#include "common/base/file.h"
#include "common/crypto/transport.h"
#include "common/io/pipe.h"

// What the control thread and a network core say to each other.
namespace pssp::messages {

// ---- Control to core

// An admitted session. From here on the core ends it: it tells the persistence thread, and sends
// SessionClosed.
struct Adopt {
  Terms terms;
  UniqueFd socket;
  crypto::Transport transport;
  ByteBuffer unsent;              // Output that is sealed already, and goes out first.
  ByteBuffer greeting;            // The CONNACK, not yet sealed. MQTT's Session Present is the core's to set.
  ByteBuffer opened;              // What the transport has yielded beyond CONNECT.
  ByteBuffer received;            // Bytes from the socket that the transport has not been given.
  std::optional<MqttTerms> mqtt;  // Absent for PSSP.
};

// Ends those of the sessions that are on this core with a fatal error. Answered by CutConfirmed.
struct CutSessions {
  Ticket ticket;
  Cut cut;
};

// Gives those of the sessions that are on this core their principal's new filters and grants. Subscriptions
// that these no longer allow end. Answered by CutConfirmed.
struct ChangeGrants {
  Ticket ticket;
  std::vector<SessionId> sessions;
  PackedPrincipalPtr principal;
};

// Answered by PrincipalInspected, also if the principal has no session on this core.
struct InspectPrincipal {
  Ticket ticket;
  int64_t principal_id;
};

// Ends every session with `error`. Answered by Stopped. No Adopt follows it, but a second StopCore may, if
// storage fails meanwhile.
struct StopCore {
  wire::Error error;
  // While storage works, the PUBACKs that are due go out first, and the persistence thread must run until
  // Stopped.
  bool storage_works;
};

using CoreOrder = std::variant<std::unique_ptr<Adopt>, CutSessions, ChangeGrants, InspectPrincipal, StopCore>;

// ---- Core to control

namespace reason {
inline constexpr std::string_view kDisconnect = "disconnect";
inline constexpr std::string_view kConnectionLost = "connection_lost";
inline constexpr std::string_view kBadRecord = "bad_record";
}  // namespace reason

// The remains of an Adopt, for the thread that allocated them to free. glibc would reuse them for what the
// core keeps, and that would hold the pages of a storm of logins resident.
struct Adopted {
  std::unique_ptr<Adopt> remains;
};

// A session has ended. There is one for each Adopt. The socket may linger for two seconds more.
struct SessionClosed {
  SessionId session;
  std::string_view reason;  // Static text: one of `reason`, or the code of the fatal error.
  std::string detail;       // For the log. It may be empty.
};

// The sessions that a CutSessions named can no longer publish or receive, and this follows their
// SessionClosed. Or those that a ChangeGrants named are held to the new grants.
struct CutConfirmed {
  Ticket ticket;
};

// What a principal does on this core. The rates are those of the last whole second, at either QoS.
struct PrincipalInspected {
  Ticket ticket;
  double messages_per_second = 0;
  double bytes_per_second = 0;
  bool throttled = false;
  std::optional<Refusal> refusal;  // One that no CoreStats has reported yet.
};

// The last report. Every socket is closed, the pipes are flushed, and Core::run() returns.
struct Stopped {};

// CoreStats come once a second.
using CoreReport = std::variant<Adopted, SessionClosed, CutConfirmed, PrincipalInspected, CoreStats, Stopped>;

// The control thread calls orders.flush() and drains `reports` each turn.
struct ControlLink {
  ControlLink(io::Doorbell& control, io::Doorbell& core)
      : orders(256, control, core), reports(256, core, control) {}

  io::Pipe<CoreOrder> orders;
  io::Pipe<CoreReport> reports;
};

}  // namespace pssp::messages
