#pragma once

#include <functional>
#include <optional>

#include "broker/control/listening.h"
#include "broker/control/peer_set.h"

namespace pssp::control {

class HttpPeer;

// Serves /metrics, /healthz and /readyz over HTTP, one request for each connection. Without a [metrics] table
// it does nothing.
class MetricsListener {
 public:
  struct Pages {
    std::function<std::string()> metrics;
    std::function<std::optional<std::string>()> why_not_ready;  // Nothing while the broker is ready.
  };

  // Throws a Failure if the address cannot be bound.
  MetricsListener(const PeerHost& host, Pages pages);

  // Each turn.
  void poll();

  uint64_t stalls() const { return socket_ ? socket_->stalls() : 0; }

 private:
  void on_accepted(UniqueFd socket, const SocketAddress& from);

  const Pages pages_;
  AddressCounts addresses_;
  PeerSet<HttpPeer> peers_;
  std::optional<ListeningSocket> socket_;
  size_t accepted_this_turn_ = 0;
};

}  // namespace pssp::control
