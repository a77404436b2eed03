#pragma once

#include <list>

#include "broker/control/listening.h"
#include "broker/control/login/login.h"
#include "broker/control/peer_set.h"

namespace pssp::control {

// The data plane's listeners, and the logins that they have accepted.
//
// Logins are limited by max_pending_logins and by the descriptors. At a limit, a new connection replaces the
// login whose client has been silent longest. If none may be replaced, it waits in the kernel's queue.
class DataListeners {
 public:
  // A client is not replaced before it has had this long to answer.
  static constexpr std::chrono::seconds kLeastPatience{1};

  // `addresses` also counts the sessions, so it outlives `services.cores`. Throws a Failure if an address
  // cannot be bound.
  DataListeners(const PeerHost& host, const Login::Services& services, AddressCounts& addresses);

  // Each turn: does one ration of handshakes. While has_work(), the thread must not sleep.
  void poll();
  bool has_work() const { return queued() > 0; }

  // Closes the listeners, and ends each login with `error`.
  void stop(const wire::Error& error);

  size_t pending() const { return logins_.size(); }
  uint64_t descriptor_limit() const { return descriptor_limit_; }
  // How often new connections had to wait.
  uint64_t stalls() const;

 private:
  void on_accepted(size_t listener, UniqueFd socket, const SocketAddress& from);
  size_t queued() const { return pending_.to_greet.size() + pending_.to_continue.size(); }
  void run_handshakes();
  bool is_out_of_descriptors() const;
  bool has_room() const;
  // Null if no login may be replaced yet.
  Login* find_replaceable() const;
  void regulate_accepting();
  void note_stall();
  void release_memory_after_storm();

  const PeerHost& host_;
  const Login::Services services_;
  PendingLogins pending_;
  PeerSet<Login> logins_;
  std::list<ListeningSocket> sockets_;
  const uint64_t descriptor_limit_ = raise_descriptor_limit();
  uint64_t descriptors_for_clients_ = 0;
  bool accepting_ = true;
  uint64_t stalls_ = 0;
  Instant quiet_until_;
  bool in_storm_ = false;
  Timer storm_over_;
};

}  // namespace pssp::control
