#include "client/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <system_error>

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

constexpr size_t kSocketReadBytes = 128 * kKiB;
constexpr size_t kMaxReceivedFrameBytes = kMaxPayloadBytes + wire::kMaxControlFrameBytes;

std::string system_reason(int error) {
  return std::generic_category().message(error);
}

// A connection to a closed local port in the ephemeral range can meet itself, and would then hold that port.
bool is_connected_to_itself(int socket, const SocketAddress& peer) {
  SocketAddress own;
  return getsockname(socket, own.get(), &own.size) == 0 && own.numeric() == peer.numeric();
}

// Returns 0 or the system's error.
int connect_socket(int socket, const SocketAddress& address, Patience patience) {
  if (connect(socket, address.get(), address.size) != 0 && errno != EINPROGRESS) return errno;
  const Readiness ready = poll_until(patience.deadline, socket, POLLOUT, patience.cancel);
  if (ready.signal) throw closed_error();
  if (!ready.descriptor) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error == 0 && is_connected_to_itself(socket, address) ? ECONNREFUSED : error;
}

UniqueFd connect_to_any(const Address& address, Patience patience) {
  std::vector<SocketAddress> candidates;
  try {
    candidates = resolve(address);
  } catch (const Failure& failure) {
    throw Error(code::kConnectionFailed, failure.what());
  }
  int error = 0;
  auto candidates_left = static_cast<int>(candidates.size());
  for (const SocketAddress& candidate : candidates) {
    // An address that swallows packets must leave time for the others.
    const Instant now = Clock::now();
    const Patience share{now + (patience.deadline - now) / candidates_left--, patience.cancel};
    UniqueFd fd(socket(candidate.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    error = fd ? connect_socket(fd.get(), candidate, share) : errno;
    if (error == 0) return fd;
  }
  throw Error(code::kConnectionFailed,
              concat("cannot connect to ", address.to_string(), ": ", system_reason(error),
                     "; check the address and that the broker is running"));
}

}  // namespace

Readiness poll_until(Instant deadline, int descriptor, int16_t events, const Signal* signal) {
  std::array<pollfd, 2> watched{
      {{descriptor, events, 0}, {signal != nullptr ? signal->fd() : -1, POLLIN, 0}}};
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    const int ready =
        poll(watched.data(), watched.size(), static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
    if (ready >= 0 || errno != EINTR) return {watched[0].revents != 0, watched[1].revents != 0};
  }
}

Signal::Signal() : fd_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!fd_) throw Error(code::kConnectionFailed, concat("cannot create an eventfd: ", system_reason(errno)));
}

void Signal::raise() const {
  eventfd_write(fd_.get(), 1);
}

void Signal::clear() const {
  eventfd_t count = 0;
  eventfd_read(fd_.get(), &count);
}

bool Signal::wait(Instant deadline) const {
  return poll_until(deadline, -1, 0, this).signal;
}

Link::Link(const Address& address, Patience patience)
    : peer_(address.to_string()), socket_(connect_to_any(address, patience)) {
  const int on = 1;
  setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Link::secure(crypto::Transport transport) {
  transport_ = std::move(transport);
  const ByteBuffer early = std::move(received_);
  received_ = {};
  if (!transport_.open(early.view(), received_)) loss_ = transport_.error();
}

bool Link::write() {
  if (transport_.has_output()) queue({});
  bool has_sent = false;
  while (!to_socket_.empty()) {
    const ssize_t sent = send(socket_.get(), to_socket_.data(), to_socket_.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      to_socket_.consume(sent);
      has_sent = true;
    } else if (errno == EAGAIN) {
      break;
    } else if (errno != EINTR) {
      // Reading will find the same fault, after what the broker said last.
      to_socket_.clear();
      shutdown(socket_.get(), SHUT_RDWR);
    }
  }
  return has_sent;
}

bool Link::read() {
  if (is_lost()) return false;
  from_socket_.clear();
  char* bytes = from_socket_.extend(kSocketReadBytes);
  const ssize_t count = recv(socket_.get(), bytes, kSocketReadBytes, 0);
  if (count > 0) {
    if (!transport_.open({bytes, static_cast<size_t>(count)}, received_)) loss_ = transport_.error();
  } else if (count == 0) {
    loss_ = "closed by the peer";
  } else if (errno != EAGAIN && errno != EINTR) {
    loss_ = system_reason(errno);
  }
  return count > 0;
}

bool Link::wait(Instant deadline, const Signal* signal) const {
  return poll_until(deadline, socket_.get(), to_socket_.empty() ? POLLIN : POLLIN | POLLOUT, signal).signal;
}

bool Link::exchange(Patience patience) {
  write();
  throw_if_lost();
  if (Clock::now() >= patience.deadline) return false;
  if (wait(patience.deadline, patience.cancel)) throw closed_error();
  read();
  return true;
}

std::optional<Frame> Link::next_frame() {
  if (received_.size() >= wire::kFrameHeaderBytes) {
    const wire::FrameHeader header = wire::read_frame_header(received_.data());
    if (header.body_bytes > kMaxReceivedFrameBytes) throw protocol_error("a frame is impossibly large");
    const size_t bytes = wire::kFrameHeaderBytes + header.body_bytes;
    if (received_.size() >= bytes) {
      const Frame frame{header.type, header.flags,
                        received_.view().substr(wire::kFrameHeaderBytes, header.body_bytes)};
      received_.consume(bytes);
      return frame;
    }
  }
  throw_if_lost();
  return std::nullopt;
}

std::optional<Frame> Link::await_frame(Patience patience) {
  do {
    if (const std::optional<Frame> frame = next_frame()) return frame;
  } while (exchange(patience));
  return std::nullopt;
}

void Link::throw_if_lost() const {
  if (is_lost()) throw Error(code::kConnectionLost, concat("lost the connection to ", peer_, ": ", loss_));
}

void Link::disconnect(Instant deadline) {
  ByteBuffer frame;
  wire::append_frame(frame, wire::FrameType::disconnect);
  queue(frame.view());
  write();
  while (!is_lost() && Clock::now() < deadline) {
    wait(deadline, nullptr);
    received_.clear();
    read();
    write();
  }
}

}  // namespace pssp::client
