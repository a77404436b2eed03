#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/base/address.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/crypto/transport.h"
#include "common/wire/frame.h"

namespace pssp::client {

// The most that any broker can be configured to take.
inline constexpr size_t kMaxPayloadBytes = 64 * kMiB;

// Lets one thread end another's wait.
class Signal {
 public:
  Signal();

  void raise() const;
  void clear() const;
  // False at the deadline.
  bool wait(Instant deadline) const;
  int fd() const { return fd_.get(); }

 private:
  UniqueFd fd_;
};

struct Readiness {
  bool descriptor = false;
  bool signal = false;
};

// Waits for poll() `events` on the descriptor, for the signal, or for the deadline.
Readiness poll_until(Instant deadline, int descriptor, int16_t events, const Signal* signal);

// How long a blocking step may take. Once `cancel` is raised, the step throws `closed`.
struct Patience {
  Instant deadline;
  const Signal* cancel = nullptr;
};

struct Frame {
  wire::FrameType type;
  uint8_t flags;
  std::string_view body;
};

// One TCP connection and its transport, for one thread at a time. Faults are thrown as pssp::Error, but
// only once everything that arrived before them has been taken: that is often the broker's explanation.
class Link {
 public:
  // Connects, in plaintext for now.
  Link(const Address& address, Patience patience);

  const std::string& peer() const { return peer_; }
  const crypto::Transport& transport() const { return transport_; }
  // What has arrived and not been taken passes through the new transport.
  void secure(crypto::Transport transport);

  void queue(std::string_view plaintext) { transport_.seal(plaintext, to_socket_); }
  size_t unsent_bytes() const { return to_socket_.size(); }

  // Neither blocks. They say whether any bytes moved.
  bool write();
  bool read();
  // Until there may be something to read or room to write, or the deadline. True if `signal` is raised.
  bool wait(Instant deadline, const Signal* signal) const;
  // Writes, waits and reads, once. False at the deadline.
  bool exchange(Patience patience);

  ByteBuffer& received() { return received_; }
  // The body stays valid until the next call of anything that reads.
  std::optional<Frame> next_frame();
  // Null at the deadline.
  std::optional<Frame> await_frame(Patience patience);

  bool is_lost() const { return !loss_.empty(); }
  void throw_if_lost() const;

  // Sends DISCONNECT, and waits for the broker to close, which shows that it has handled all before it.
  void disconnect(Instant deadline);

 private:
  std::string peer_;
  UniqueFd socket_;
  crypto::Transport transport_;
  ByteBuffer to_socket_;
  ByteBuffer from_socket_;
  ByteBuffer received_;
  std::string loss_;  // Why nothing more will arrive.
};

}  // namespace pssp::client
