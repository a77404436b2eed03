#pragma once

#include <string>
#include <string_view>

#include "common/io/acceptor.h"

namespace pssp::control {

// A bound address that accepts connections. It logs where it listens, and when it cannot accept.
class ListeningSocket {
 public:
  // `role` names it in the log. Throws a Failure if `address` cannot be bound.
  ListeningSocket(io::EventLoop& loop, std::string_view role, const Address& address,
                  io::Acceptor::OnAccepted on_accepted);
  ListeningSocket(const ListeningSocket&) = delete;
  ListeningSocket& operator=(const ListeningSocket&) = delete;

  // While it is not accepting, new connections wait in the kernel's queue.
  void set_accepting(bool accepting) { accepting ? acceptor_->resume() : acceptor_->pause(); }
  // Frees the port. Only stalls() may be called afterwards.
  void close() { acceptor_.reset(); }

  // How often the system had no descriptor or memory for a new connection.
  uint64_t stalls() const { return stalls_; }

 private:
  void on_exhausted(Instant now, int error);

  std::string address_;
  std::unique_ptr<io::Acceptor> acceptor_;
  uint64_t stalls_ = 0;
  Instant quiet_until_;
};

// A warning that new connections have to wait is repeated no more often than this.
inline constexpr std::chrono::seconds kStallWarningInterval{10};

// Raises the soft limit on open files to the hard one, and returns it.
uint64_t raise_descriptor_limit();

}  // namespace pssp::control
