#pragma once

#include "broker/network/input_buffer.h"
#include "broker/network/pssp/publisher.h"
#include "broker/network/pssp/subscriptions.h"

namespace pssp::network {

// The protocol of one client after CONNACK. It takes plaintext, the persistence thread's events and the time,
// and puts frames in its send queue; it has no socket and no clock.
class Session final : Waiter {
 public:
  // A further REQUEST waits until one of these has been answered.
  static constexpr size_t kMaxPendingRequests = 16;

  Session(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now);

  // ---- What happens to it

  // Append what the client sent to this buffer, cut anywhere. Then call on_input(), even if that was nothing.
  ByteBuffer& input() { return input_.for_appending(); }
  void on_input(Instant now);
  // The frames that did arrive are still handled. `reason` is static text.
  void on_input_ended(std::string_view reason, std::string detail);
  void on_sent(size_t socket_bytes, Instant now);
  // The client is gone. The frames that did arrive are still handled, unless they have to wait long.
  void on_output_failed(std::string detail);
  void on_event(const messages::Event& event, const messages::EventBatch& batch);
  // Holds the session to its principal's new filters and grants.
  void change_grants(messages::PrincipalPtr principal);
  // The core stood still for `pause`, which does not count towards the keepalive.
  void excuse(Duration pause, Instant now);

  // ---- Its part of the turn

  // Does what is due. Call it after SessionHost::attend(), at deadline(), and once awaited_change() is in
  // force.
  void advance(Instant now);
  // The last step before the output is taken, once no other session adds to it. It affects no other session.
  void complete_output();
  Instant deadline() const;
  std::optional<ChangeNumber> awaited_change() const { return subscriptions_.awaited_change(); }

  // ---- Endings that are the broker's doing

  // Sends a fatal error now.
  void cut(const wire::Error& error);
  // Sends a fatal error after the answers to the session's publishes.
  void wind_down(const wire::Error& error);
  // Sends a fatal error now, and waits for no more events, since the persistence thread is gone.
  void abandon(const wire::Error& error);

  messages::SessionId id() const { return terms_.session; }
  SendQueue& send_queue() { return queue_; }
  const SendQueue& send_queue() const { return queue_; }
  bool is_open() const { return state_ == State::open; }
  bool wants_input() const { return obstacle_ == Obstacle::none; }
  // The end of a frame is yet to arrive.
  bool awaits_rest_of_frame() const { return wants_input() && !input_.view().empty(); }
  bool awaits_room_for_upload() const {
    return obstacle_ == Obstacle::upload || obstacle_ == Obstacle::own_uploads;
  }
  bool holds_upload() const { return input_.holds_upload(); }
  // Nothing may be sent for now; see Subscriptions::holds_output().
  bool holds_output() const { return subscriptions_.holds_output(); }
  // The send queue has the last frame that it will get.
  bool is_finished() const { return state_ == State::finished; }
  // No more events will come.
  bool is_released() const { return released_; }
  // The memory that only the client, or closing it, can free. Messages that others hold too count in full.
  size_t held_bytes() const { return input_.charged_bytes() + queue_.backlog_bytes(); }

 private:
  enum class State : uint8_t { open, awaiting_release, finished };

  struct Ending {
    std::string_view reason;
    std::string detail;
  };

  bool resume(Instant now) override { return read_frames(now); }
  // Handles frames until the input ends or one meets an obstacle. Says whether that changed anything.
  bool read_frames(Instant now);
  // Returns false if the header has ended the session.
  bool check_header(const wire::FrameHeader& header);
  Obstacle obstacle_to(const wire::FrameHeader& header, Instant now);
  void handle_publish(uint8_t flags, std::string_view body, Instant now);
  void handle_other(const wire::FrameHeader& header, std::string_view body);
  void set_obstacle(Obstacle obstacle, Instant now);
  // If so, the session's timers stand still. A client that does not read has only itself to blame.
  bool waits_for_broker() const { return obstacle_ != Obstacle::none && obstacle_ != Obstacle::client; }
  // If so, the client needs signs of life, and one that has gone must not be waited for.
  bool may_wait_long() const;
  io::Line<Waiter>* line_for(Obstacle obstacle);
  void on_deadline(Instant now);

  // These end the session for the client's fault.
  [[gnu::noinline]] void refuse_header(wire::FrameHeader header);
  [[gnu::noinline]] void refuse_malformed_publish();
  [[gnu::noinline]] void refuse_payload(size_t bytes);
  void refuse_frame(wire::FrameType type, std::string_view cause);
  void fail(std::string_view code, std::string message);

  // Stops publishing and receiving, and tells the persistence thread and the host.
  void end(std::string_view reason, std::string detail, bool clean);
  // Adds the last frame, which is `error` unless that is null.
  void finish(const wire::Error* error);

  messages::Terms terms_;
  WorkBudget& work_;
  StorageFeed& storage_;
  WaitingRoom& waiting_room_;
  SessionHost& host_;
  SendQueue queue_;
  Publisher publisher_;
  InputBuffer input_;  // It uses the tenant, which `publisher_` keeps alive.
  Subscriptions subscriptions_;
  io::Line<Waiter>::Place place_;  // In the line for `obstacle_`, if that has one.

  Instant last_heard_;
  Instant last_paused_frame_;
  std::unique_ptr<Ending> input_ending_;         // Takes effect once the frames before it have been handled.
  std::unique_ptr<std::string> output_failure_;  // Why nothing can reach the client any more.
  std::unique_ptr<wire::Error> farewell_;        // Is sent when the session is released.
  uint32_t pending_requests_ = 0;
  State state_ = State::open;
  Obstacle obstacle_ = Obstacle::none;
  bool ack_timers_paused_ = false;  // What the persistence thread was last told.
  bool released_ = false;
};

}  // namespace pssp::network
