#pragma once

#include <functional>

#include "common/base/address.h"
#include "common/io/event_loop.h"

namespace pssp::io {

// A listening TCP socket. Throws a Failure that names the address. An address in use is tried for half a
// second, since the kernel frees the port of a killed io_uring process a little after the process has gone.
UniqueFd listen_on(const Address& address);

SocketAddress local_address(int fd);

// For a connection without a keepalive of its own: has TCP find out if the other host has vanished.
void probe_when_idle(int socket);

// Accepts connections on a loop, a bounded number each turn. They come non-blocking and with TCP_NODELAY.
class Acceptor {
 public:
  static constexpr std::chrono::milliseconds kBackOff{100};

  using OnAccepted = std::function<void(UniqueFd fd, const SocketAddress& peer)>;
  // Descriptors or memory ran out. Clients wait in the kernel's queue, and accepting resumes after kBackOff.
  using OnExhausted = std::function<void(int error)>;

  // The callbacks may pause this, but not destroy it.
  Acceptor(EventLoop& loop, UniqueFd listener, OnAccepted on_accepted, OnExhausted on_exhausted);
  ~Acceptor();

  void pause();
  void resume();

 private:
  void accept_some();

  EventLoop& loop_;
  UniqueFd listener_;
  OnAccepted on_accepted_;
  OnExhausted on_exhausted_;
  Watch watch_;
  bool paused_ = false;
};

}  // namespace pssp::io
