#pragma once

#include <memory>

#include "broker/control/management/management_peer.h"
#include "common/io/acceptor.h"

namespace pssp::control {

// The management plane's listener and connections. Without a [management] table it does nothing.
class ManagementListener {
 public:
  static constexpr size_t kMaxConnections = 1024;

  // Throws a Failure if the address cannot be bound.
  explicit ManagementListener(Context& context);

  // Each turn.
  void poll();
  void on_reloaded();

  void stop();
  bool is_empty() const { return peers_.size() == 0; }

 private:
  void on_accepted(UniqueFd socket, const SocketAddress& from);

  Context& context_;
  PeerSet<ManagementPeer> peers_;
  std::unique_ptr<io::Acceptor> acceptor_;
};

}  // namespace pssp::control
