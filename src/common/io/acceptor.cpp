#include "common/io/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <thread>

#include "common/base/failure.h"

namespace pssp::io {
namespace {

constexpr int kAcceptsPerTurn = 64;
constexpr int kBindAttempts = 25;
constexpr std::chrono::milliseconds kBindInterval{20};
// The kernel cuts this to net.core.somaxconn.
constexpr int kListenBacklog = 65535;

void enable_option(int fd, int level, int option) {
  const int on = 1;
  setsockopt(fd, level, option, &on, sizeof on);
}

}  // namespace

UniqueFd listen_on(const Address& address) {
  const std::string action = "cannot listen on " + address.to_string();
  const SocketAddress local = resolve(address).front();
  UniqueFd fd(socket(local.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) throw_system_failure(action);
  enable_option(fd.get(), SOL_SOCKET, SO_REUSEADDR);
  for (int attempt = 1; bind(fd.get(), local.get(), local.size) != 0; ++attempt) {
    const int error = errno;
    if (error != EADDRINUSE || attempt == kBindAttempts) throw_system_failure(action, error);
    std::this_thread::sleep_for(kBindInterval);
  }
  if (listen(fd.get(), kListenBacklog) != 0) throw_system_failure(action);
  return fd;
}

SocketAddress local_address(int fd) {
  SocketAddress address;
  if (getsockname(fd, address.get(), &address.size) != 0)
    throw_system_failure("cannot read a socket's address");
  return address;
}

void probe_when_idle(int socket) {
  constexpr int kIdleSeconds = 60;
  enable_option(socket, SOL_SOCKET, SO_KEEPALIVE);
  setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &kIdleSeconds, sizeof kIdleSeconds);
}

Acceptor::Acceptor(EventLoop& loop, UniqueFd listener, OnAccepted on_accepted, OnExhausted on_exhausted)
    : loop_(loop),
      listener_(std::move(listener)),
      on_accepted_(std::move(on_accepted)),
      on_exhausted_(std::move(on_exhausted)),
      watch_(loop, listener_.get(), [this] { accept_some(); }) {}

// A ring keeps the socket open until it has cancelled the watch, and the port must be free at once.
Acceptor::~Acceptor() {
  shutdown(listener_.get(), SHUT_RDWR);
}

void Acceptor::pause() {
  paused_ = true;
  watch_.put_off(kNever);
}

void Acceptor::resume() {
  if (!paused_) return;
  paused_ = false;
  watch_.put_off(Instant());
}

void Acceptor::accept_some() {
  for (int count = 0; count < kAcceptsPerTurn && !paused_; ++count) {
    SocketAddress peer;
    UniqueFd fd(accept4(listener_.get(), peer.get(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd) {
      enable_option(fd.get(), IPPROTO_TCP, TCP_NODELAY);
      on_accepted_(std::move(fd), peer);
      continue;
    }
    const int error = errno;
    if (error == EAGAIN) return;
    if (error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM) {
      // The listener stays readable, so trying again at once would spin.
      watch_.put_off(loop_.now() + kBackOff);
      return on_exhausted_(error);
    }
    // Any other error belongs to a connection that broke while it waited.
  }
}

}  // namespace pssp::io
