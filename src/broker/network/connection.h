#pragma once

#include "broker/messages/control_link.h"
#include "broker/network/session.h"
#include "common/io/event_loop.h"
#include "common/io/timer_queue.h"

namespace pssp::network {

class Connection;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final.

// Which connections of a core want to be served, and when. They enter themselves, and it outlives them.
struct Agenda {
  std::vector<Connection*> touched;  // To be advanced and flushed before this turn ends.
  // Those with more to seal than any turn has undertaken, and whose sockets would take it.
  io::Line<Connection> senders;
  io::TimerQueue<Connection*> timers;
  size_t paused = 0;  // How many sockets are not being read.
};

// Joins a session to its transport and its socket.
class Connection final : io::SocketHandler, SessionHost {
 public:
  // Time for the last frames to leave, and for the client to see them before a reset can destroy them.
  static constexpr std::chrono::seconds kLinger{2};
  // After this long without traffic, the transport and the session free what they can. Keying a transport
  // again costs several times a message, so a device that reports every second or two must stay below this.
  static constexpr std::chrono::seconds kRestAfter{5};
  // A client that is in the middle of a frame has got on when it has sent this much more.
  static constexpr size_t kProgressBytes = 8 * kKiB;

  // Takes the terms, the socket and the transport out of `adopt`.
  Connection(messages::Adopt& adopt, SessionParts& parts, io::EventLoop& loop, Agenda& agenda,
             io::Pipe<messages::CoreReport>& reports);

  Session& session() { return *session_; }

  // Puts the connection among the touched, once.
  void attend() override;

  // ---- The end of a turn. Each step is taken for all the touched before the next.

  void advance();
  // Completes the session's output, and joins the senders if this turn will not seal all of it.
  void prepare_output();
  // For the first of the senders: leaves their line, to seal up to `bytes` more in this turn. Returns how
  // many.
  size_t allow_sending(size_t bytes);
  // Seals and sends; pauses or resumes reading; closes; and sets the timer.
  void flush();

  bool is_done() const { return !socket_ && session_->is_released(); }
  // The session's awaited route change, unless an earlier call has returned that.
  std::optional<ChangeNumber> take_awaited_change();

  // ---- Eviction

  // Whether the client has, for `grace`, read none of what waits for it, or not got on with a frame that it
  // has begun. It learns of reading by comparing with earlier calls, so it must be called at short intervals.
  bool has_stalled(Duration grace);
  // Frees what the connection holds, at once. The error can reach the client only if little is ahead of it.
  void evict(const wire::Error& error);

 private:
  void on_received(std::string_view bytes) override;
  void on_input_ended(int error) override;
  void on_sent(size_t bytes) override;
  void on_send_failed(int error) override;
  bool seal_at_once(std::string_view frames) override;
  void on_ended(std::string_view reason, std::string detail) override;

  void excuse_pause();
  bool may_seal() const { return socket_ && !sending_finished_ && !session_->holds_output(); }
  void seal_output(size_t due_bytes);
  // `write` seals `plain_bytes` of frames into the ByteBuffer that it is given.
  template <typename Writer>
  void send(size_t plain_bytes, Writer write);
  void put_off_rest();
  void linger();
  void set_paused(bool paused);
  void close_socket();

  io::EventLoop& loop_;
  Agenda& agenda_;
  io::Pipe<messages::CoreReport>& reports_;
  SessionParts& parts_;
  crypto::Transport transport_;
  const std::unique_ptr<Session> session_;
  io::SocketPtr socket_;  // Null once closed.

  // It is never later than the connection's deadline, and is moved on only when it falls due, so that traffic
  // costs the timers nothing.
  io::Timer<Connection*> timer_;
  io::Line<Connection>::Place sender_place_;
  Instant rest_at_ = kNever;
  Instant close_at_ = kNever;
  Duration excused_;  // How much of the loop's time_paused() has been allowed for.
  ChangeNumber reported_change_ = 0;

  // For has_stalled().
  Instant input_moved_at_;
  Instant output_moved_at_;
  size_t received_since_ = 0;   // Since `input_moved_at_`.
  size_t bytes_in_kernel_ = 0;  // When it last looked.

  bool touched_ = false;
  bool paused_ = false;
  bool unreadable_ = false;  // The transport has failed.
  bool input_ended_ = false;
  bool sending_finished_ = false;  // The socket has been given its last byte.
};

}  // namespace pssp::network
