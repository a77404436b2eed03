#pragma once

#include "broker/messages/control_link.h"
#include "broker/network/pssp/session.h"
#include "common/io/event_loop.h"

namespace pssp::network {

class Connection;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final.

// What the connections of one core share. It outlives them.
struct Surroundings {
  Services services;
  io::EventLoop& loop;
  io::Pipe<messages::CoreReport>& reports;
  std::vector<Connection*> touched;  // To advance and flush before this turn ends.
  size_t paused = 0;
};

// Joins a session to its transport and its socket.
class Connection final : io::SocketHandler, SessionHost {
 public:
  // For the last frames to leave, and for the client to see them before a reset can destroy them.
  static constexpr std::chrono::seconds kLinger{2};
  // After this long without traffic, the transport frees what it can.
  static constexpr std::chrono::seconds kRestAfter{1};

  // Takes the terms, the socket and the transport out of `adopt`.
  Connection(messages::Adopt& adopt, Surroundings& surroundings);

  Session& session() { return session_; }

  // Puts it on the list of the touched, once.
  void attend() override;
  // The last step of a turn for each of the touched: seals and sends, pauses or resumes, closes.
  void flush();
  // When it wants to be attended even if nothing happens.
  Instant deadline() const;
  bool is_done() const { return !socket_ && session_.is_released(); }

  // Frees what it holds, at once. The error can reach the client only if little is ahead of it.
  void evict(const wire::Error& error);

  // The core's note of when it has this connection in its timers.
  Instant scheduled = kNever;

 private:
  void on_received(std::string_view bytes) override;
  void on_input_ended(int error) override;
  void on_sent(size_t bytes) override;
  bool seal_at_once(std::string_view frames) override;
  void on_ended(std::string_view reason, std::string detail) override;

  bool may_seal() const { return socket_ && close_at_ == kNever && !session_.holds_output(); }
  void seal_output();
  void seal(std::string_view frames);
  void put_off_rest();
  void linger();
  void set_paused(bool paused);
  void close_socket();

  Surroundings& surroundings_;
  crypto::Transport transport_;
  Session session_;
  io::SocketPtr socket_;
  Instant rest_at_ = kNever;
  Instant close_at_ = kNever;
  bool touched_ = false;
  bool paused_ = false;
  bool unreadable_ = false;  // The transport has failed.
  bool input_ended_ = false;
};

}  // namespace pssp::network
