#pragma once

#include "broker/network/input_buffer.h"
#include "broker/network/publisher.h"
#include "broker/network/session_routes.h"

namespace pssp::network {

// One client after its login. It takes plaintext, the persistence thread's events and the time, and puts
// frames in its send queue; it has no socket and no clock.
//
// This class is what all protocols share: waiting, the keepalive, and the steps of ending. A subclass reads
// and writes the frames of one protocol.
class Session : protected Waiter {
 public:
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  // ---- What happens to it

  // Takes the CONNACK that the login has written, before anything else.
  virtual void greet(std::string_view connack) = 0;
  // Append what the client sent to this buffer, cut anywhere. Then call on_input(), even if that was nothing.
  ByteBuffer& input() { return input_.for_appending(); }
  void on_input(Instant now);
  // The frames that did arrive are still handled. `reason` is static text.
  void on_input_ended(std::string_view reason, std::string detail);
  void on_sent(size_t socket_bytes, Instant now);
  // The client is gone. The frames that did arrive are still handled, unless they have to wait long.
  void on_output_failed(std::string detail);
  void on_event(const messages::Event& event, const messages::EventBatch& batch, Instant now);
  // Holds the session to its principal's new filters and grants.
  void change_grants(messages::PackedPrincipalPtr principal);
  // The core stood still for `pause`, which does not count towards the keepalive.
  void excuse(Duration pause, Instant now);
  // It has had no traffic for a while, and frees what only a session that publishes needs. One that is still
  // waiting for something keeps that until its next rest.
  void rest();
  bool can_rest() const { return publisher_.has_tenant(); }

  // ---- Its part of the turn

  // Does what is due. Call it after SessionHost::attend(), at deadline(), and once awaited_change() is in
  // force.
  void advance(Instant now);
  // The last step before the output is taken, once no other session adds to it. It affects no other session.
  void complete_output();
  Instant deadline() const;
  std::optional<ChangeNumber> awaited_change() const { return routes_.awaited_change(); }

  // ---- Endings that are the broker's doing

  // Sends a fatal error now.
  void cut(const wire::Error& error);
  // Sends a fatal error after the answers to the session's publishes.
  void wind_down(const wire::Error& error);
  // The same, without waiting for the other cores, which may have stopped.
  void stop(const wire::Error& error);
  // Sends a fatal error now, and waits for no more events, since the persistence thread is gone.
  void abandon(const wire::Error& error);

  messages::SessionId id() const { return terms_.session; }
  SendQueue& send_queue() { return queue_; }
  const SendQueue& send_queue() const { return queue_; }
  bool is_open() const { return state_ == State::open; }
  bool wants_input() const {
    // Most clients say nothing before their greeting, and pausing each new socket would cost system calls.
    return obstacle_ == Obstacle::none || (obstacle_ == Obstacle::greeting && input_.view().empty());
  }
  // The end of a frame is yet to arrive.
  bool awaits_rest_of_frame() const { return wants_input() && !input_.view().empty(); }
  bool awaits_room_for_upload() const {
    return obstacle_ == Obstacle::upload || obstacle_ == Obstacle::own_uploads;
  }
  bool holds_upload() const { return input_.holds_upload(); }
  // Nothing may be sent for now; see SessionRoutes::holds_output().
  bool holds_output() const { return routes_.holds_output(); }
  // The send queue has the last frame that it will get.
  bool is_finished() const { return state_ == State::finished; }
  // No more events will come.
  bool is_released() const { return released_; }
  // The memory that only the client, or closing it, can free. Messages that others hold too count in full.
  size_t held_bytes() const { return input_.charged_bytes() + queue_.backlog_bytes(); }

 protected:
  // How far read() got.
  struct Reading {
    size_t handled_bytes = 0;
    Obstacle obstacle = Obstacle::none;  // What the next frame waits for.
    size_t incomplete_bytes = 0;         // The size of the next frame, if only its end is missing.
  };

  Session(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now);

  // ---- The protocol

  // Handles frames until `input` ends, one meets an obstacle, or the session ends. It may overwrite the
  // frames that it handles.
  virtual Reading read(std::span<char> input, Instant now) = 0;
  // Tells the client of an event. It is not called once the session is finished.
  virtual void tell(const messages::Event& event, const messages::EventBatch& batch, Instant now) = 0;
  // Shows a client whose PINGs lie unread that the broker is there.
  virtual void give_sign_of_life() = 0;
  // Adds the last frame.
  virtual void say_farewell(const wire::Error& error) = 0;

  virtual bool has_had_subscriptions() const = 0;
  // Calls SessionRoutes::advance().
  virtual void advance_subscriptions() = 0;
  // Deals with those that the principal's grants no longer allow.
  virtual void end_revoked_subscriptions() = 0;
  virtual void end_subscriptions() = 0;
  // Whether the persistence thread may publish a will when it hears that the session has ended.
  virtual bool may_leave_will() const { return false; }

  // ---- For the protocol

  const messages::Terms& terms() const { return terms_; }
  SessionParts& parts() const { return parts_; }
  Publisher& publisher() { return publisher_; }
  SessionRoutes& routes() { return routes_; }

  // What any frame has to wait for.
  Obstacle obstacle_to_any_frame() const {
    if (queue_.has_too_many_replies()) return Obstacle::client;
    return parts_.work.is_overdrawn() ? Obstacle::work : Obstacle::none;
  }
  Obstacle obstacle_to_command() const {
    return parts_.storage.takes_commands() ? Obstacle::none : Obstacle::commands;
  }

  // Ends the session for the client's fault, and sends the fatal error now.
  void fail(std::string_view code, std::string message);
  // The same, after the answers to the session's publishes.
  void fail_after_answers(const wire::Error& error);
  // Stops publishing and receiving, and tells the persistence thread and the host.
  void end(std::string_view reason, std::string detail, bool clean);
  // Adds the last frame, which is `error` unless that is null.
  void finish(const wire::Error* error);

 private:
  enum class State : uint8_t { open, awaiting_release, finished };

  // The news of the session's end, while it waits for the session's QoS 0 messages, which a will must follow.
  struct HeldEnd final : Waiter {
    HeldEnd(Session& owner, messages::SessionEnded news) : session(owner), ended(news) {}
    bool resume(Instant /*now*/) override { return session.offer_held_end(); }

    Session& session;
    messages::SessionEnded ended;
    Obstacle obstacle = Obstacle::none;
    io::Line<Waiter>::Place place;
  };

  // What a session needs only once something has begun to end it.
  struct Ending {
    struct Cause {
      std::string_view reason;
      std::string detail;
    };

    std::optional<Cause> of_input;              // Takes effect once the frames before it have been handled.
    std::optional<std::string> output_failure;  // Why nothing can reach the client any more.
    std::unique_ptr<wire::Error> farewell;      // Is sent when the session is released.
    std::unique_ptr<HeldEnd> held;
  };

  Ending& ending();
  bool has_output_failed() const { return ending_ && ending_->output_failure; }
  // Sends the held end, or puts it in the line for its obstacle. Says whether anything changed.
  bool offer_held_end();
  void send_held_end();

  bool resume(Instant now) final { return read_frames(now); }
  // Says whether anything changed.
  bool read_frames(Instant now);
  void set_obstacle(Obstacle obstacle, Instant now);
  // If so, the session's timers stand still. A client that does not read has only itself to blame.
  bool waits_for_broker() const { return obstacle_ != Obstacle::none && obstacle_ != Obstacle::client; }
  // If so, the client needs signs of life, and one that has gone must not be waited for.
  bool may_wait_long() const;
  io::Line<Waiter>* line_for(Obstacle obstacle);
  void on_deadline(Instant now);

  messages::Terms terms_;
  SessionParts& parts_;
  SessionHost& host_;
  SendQueue queue_;
  Publisher publisher_;
  InputBuffer input_;  // It uses the tenant, which `publisher_` keeps alive.
  SessionRoutes routes_;
  io::Line<Waiter>::Place place_;  // In the line for `obstacle_`, if that has one.

  Instant last_heard_;
  Instant last_sign_of_life_;
  std::unique_ptr<Ending> ending_;  // Null until ending() is called.
  State state_ = State::open;
  Obstacle obstacle_ = Obstacle::none;
  bool ack_timers_paused_ = false;  // What the persistence thread was last told.
  bool released_ = false;
};

}  // namespace pssp::network
