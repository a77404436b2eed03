#pragma once

#include <memory>
#include <vector>

#include "broker/control/login/login.h"
#include "common/io/acceptor.h"

namespace pssp::control {

// The data plane's listeners, and the logins that they have accepted. At a limit they stop accepting, so new
// clients wait in the kernel's queue and nobody is dropped.
class DataListeners {
 public:
  // Throws a Failure if an address cannot be bound.
  explicit DataListeners(Context& context);

  // Each turn: one ration of handshakes.
  void poll();
  bool has_work() const { return !queues_.to_greet.empty() || !queues_.to_continue.empty(); }

  void stop();
  bool is_empty() const { return logins_.size() == 0; }

 private:
  void run_handshakes();
  void regulate_accepting();
  void release_memory_after_storm();

  Context& context_;
  HandshakeQueues queues_;
  PeerSet<Login> logins_;
  std::vector<std::unique_ptr<io::Acceptor>> acceptors_;
  uint64_t descriptors_for_clients_ = 0;
  bool accepting_ = true;
  Instant quiet_until_;
  bool in_storm_ = false;
  Timer storm_over_;
};

}  // namespace pssp::control
