#pragma once

#include <optional>

#include "broker/control/listening.h"
#include "broker/control/management/management_peer.h"
#include "broker/control/peer_set.h"

namespace pssp::control {

// The management plane's listener and connections. Without a [management] table it does nothing.
class ManagementListener {
 public:
  // Beyond this, a new connection replaces the oldest one that has not authenticated.
  static constexpr size_t kMaxConnections = 1024;

  // Throws a Failure if the address cannot be bound.
  ManagementListener(const PeerHost& host, const RequestQueue::Services& services);

  // Each turn.
  void poll();
  // Ends the connections of services that the new configuration no longer allows.
  void on_reloaded();
  // Closes the listener, and ends each connection with `error`.
  void stop(const wire::Error& error);

  size_t connections() const { return peers_.size(); }
  const std::map<std::string, uint64_t>& outcomes() const { return history_.outcomes; }
  uint64_t stalls() const { return socket_ ? socket_->stalls() : 0; }

 private:
  void on_accepted(UniqueFd socket, const SocketAddress& from);

  const RequestQueue::Services services_;
  RequestQueue::History history_;
  AddressCounts addresses_;
  PeerSet<ManagementPeer> peers_;
  std::optional<ListeningSocket> socket_;
};

}  // namespace pssp::control
