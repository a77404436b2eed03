#pragma once

#include <memory>

#include "broker/control/peer.h"
#include "common/io/acceptor.h"

namespace pssp::control {

class HttpPeer;

// Serves /metrics, /healthz and /readyz over HTTP, one request a connection. Without a [metrics] table it
// does nothing.
class MetricsListener {
 public:
  // Throws a Failure if the address cannot be bound.
  explicit MetricsListener(Context& context);

  // Each turn.
  void poll() { peers_.sweep(); }

 private:
  void on_accepted(UniqueFd socket, const SocketAddress& from);

  Context& context_;
  PeerSet<HttpPeer> peers_;
  std::unique_ptr<io::Acceptor> acceptor_;
};

}  // namespace pssp::control
