#pragma once

#include <optional>
#include <string>
#include <vector>

#include "broker/control/address_counts.h"
#include "broker/control/deadlines.h"
#include "broker/control/endings.h"
#include "broker/control/settings.h"
#include "common/crypto/transport.h"
#include "common/io/event_loop.h"
#include "common/wire/frame.h"

namespace pssp::control {

// What every connection on the control thread uses. It outlives them.
struct PeerHost {
  // A reload replaces the configuration, so the reference lasts for the present turn only.
  const config::Config& config() const { return *settings.config; }

  io::EventLoop& loop;
  Deadlines& deadlines;
  Endings& endings;
  const Settings& settings;
};

// A connection as it comes from the listener.
struct Arrival {
  uint64_t id;
  UniqueFd socket;
  std::string address;
  AddressCounts::Place place;
  std::vector<uint64_t>& closed;  // Where the peer adds its ID once it can be destroyed.
};

// A connection on the control thread. It ends at once by close(), or after its last output by finish().
class Peer : public io::SocketHandler {
 public:
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  // Whether it takes no more input. Its socket may still be open.
  bool has_ended() const { return ended_; }
  bool is_closed() const { return is_closed_; }
  // Closes the socket at once, whatever is unsent.
  void close();

 protected:
  Peer(const PeerHost& host, Arrival arrival);

  // These two are called only before the peer has ended.
  virtual void on_input(std::string_view bytes) = 0;
  virtual void on_hangup(int error) = 0;
  // Called once, from close() or finish(). It is the place to withdraw work.
  virtual void on_ending() {}
  // Called once, at the end of close().
  virtual void on_closed() {}

  // Sends what is queued, then discards input until the other side closes or `patience` is up, since closing
  // with unread input would reset the connection and could destroy the last words.
  void finish(Duration patience);

  const PeerHost& host_;
  const uint64_t id_;
  const std::string address_;
  AddressCounts::Place place_;
  io::SocketPtr socket_;
  Timer deadline_;

 private:
  void on_received(std::string_view bytes) final;
  void on_input_ended(int error) final;
  void on_sent(size_t bytes) final;
  void end();
  void close_if_finished();

  std::vector<uint64_t>& closed_;
  bool ended_ = false;
  bool input_ended_ = false;
  bool is_closed_ = false;
};

// A peer that speaks frames, once its handshake is over.
class FramedPeer : public Peer {
 public:
  // Ends the peer with a fatal ERROR, or without a word during the handshake. `detail` is for the log alone.
  void fail(const wire::Error& error, std::string_view detail = {});

 protected:
  FramedPeer(const PeerHost& host, Arrival arrival, std::string_view stage)
      : Peer(host, std::move(arrival)), stage_(stage) {}

  // The fields that name this peer in the log.
  virtual json::Object identity() const = 0;

  // Appends what tells the client of a fatal error: by default, an ERROR frame.
  virtual void append_refusal(ByteBuffer& out, const wire::Error& error) const;

  void fail(std::string_view code, std::string message) { fail(wire::make_error(code, std::move(message))); }
  // These two close at once, without a frame.
  void drop(std::string_view reason, std::string_view detail);
  void drop_as_lost(int error);
  // Ends the peer without a further frame, once its output has left.
  void say_goodbye(std::string_view reason, std::string_view detail = {});

  void send_unsealed(std::string_view bytes);
  void send(std::string_view frames);
  // Decrypts into opened_. Returns false if a fault ended the connection.
  bool open(std::string_view from_socket);
  // The two halves of open(), for a peer that may still use what came before the fault.
  bool try_to_open(std::string_view from_socket);
  void drop_as_unreadable();

  // The parts of the first frame in opened_. Each is absent until it has arrived whole.
  std::optional<wire::FrameHeader> next_header() const;
  std::optional<std::string_view> next_body(const wire::FrameHeader& header) const;

  std::optional<crypto::Transport> transport_;  // Absent during an aes-only handshake.
  ByteBuffer opened_;

 private:
  std::string_view stage_;
};

}  // namespace pssp::control
