#pragma once

#include "broker/network/pssp/publisher.h"
#include "broker/network/pssp/subscriptions.h"

namespace pssp::network {

// The protocol of one client after CONNACK. It takes plaintext, the persistence thread's events and the time,
// and puts frames in its outbox; it has no socket and no clock.
class Session {
 public:
  // A further REQUEST waits until one of these has been answered.
  static constexpr size_t kMaxPendingRequests = 16;

  Session(messages::Terms terms, const Services& services, SessionHost& host, Instant now);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Append what the client sent to this, cut anywhere, and call on_input(), even if that was nothing.
  ByteBuffer& input();
  void on_input(Instant now);
  // The frames that did arrive are still handled. `reason` is static text.
  void on_input_ended(std::string_view reason, std::string detail);
  void on_sent(size_t socket_bytes, Instant now);
  void on_event(const messages::Event& event, const messages::EventBatch& batch);

  // Does what is due. Call it after SessionHost::attend(), at deadline(), and each turn while is_waiting().
  void advance(Instant now);
  // The last step before the output is taken, once no other session adds to it. It affects no other session.
  void complete_output();
  Instant deadline() const;
  // For a pipe to have room, or for the other cores.
  bool is_waiting() const { return obstacle_ == Obstacle::pipe || subscriptions_.awaits_mesh(); }

  // The broker's own doing: a fatal error now.
  void cut(const wire::Error& error);
  // The same, but after the answers to its publishes.
  void wind_down(const wire::Error& error);
  // The persistence thread is gone, so nothing more is waited for.
  void abandon(const wire::Error& error);

  messages::SessionId id() const { return terms_.session; }
  Outbox& outbox() { return outbox_; }
  const Outbox& outbox() const { return outbox_; }
  bool is_open() const { return state_ == State::open; }
  bool wants_input() const { return obstacle_ == Obstacle::none; }
  bool holds_output() const { return subscriptions_.holds_output(); }
  // The outbox has the last frame that it will get.
  bool is_finished() const { return state_ == State::finished; }
  // No more events will come.
  bool is_released() const { return released_; }
  // The memory that only the client, or closing it, can free.
  size_t held_bytes() const { return input_.capacity() + outbox_.backlog_bytes(); }

 private:
  enum class State : uint8_t { open, awaiting_release, finished };

  // What the next frame waits for.
  enum class Obstacle : uint8_t {
    none,
    pipe,     // Room towards another thread.
    answers,  // The persistence thread's, to what this session has sent.
    client,   // It has to read its replies.
  };

  struct Ending {
    std::string_view reason;
    std::string detail;
  };

  void read_frames(Instant now);
  bool check_header(const wire::FrameHeader& header);
  Obstacle obstacle_to(const wire::FrameHeader& header);
  void handle_publish(uint8_t flags, std::string_view body, Instant now);
  void handle_other(const wire::FrameHeader& header, std::string_view body);
  void set_obstacle(Obstacle obstacle, Instant now);
  void tidy_input();

  // The client's fault.
  [[gnu::noinline]] void refuse_header(wire::FrameHeader header);
  [[gnu::noinline]] void refuse_malformed_publish();
  [[gnu::noinline]] void refuse_payload(size_t bytes);
  void fail(std::string_view code, std::string message);
  void end(std::string_view reason, std::string detail, bool clean);
  void finish(const wire::Error* error);

  const messages::Terms terms_;
  const Services& services_;
  SessionHost& host_;
  Outbox outbox_;
  Publisher publisher_;
  Subscriptions subscriptions_;
  ByteBuffer input_;
  size_t charged_input_bytes_ = 0;
  Instant last_heard_;
  std::unique_ptr<Ending> input_ending_;
  std::unique_ptr<wire::Error> farewell_;  // Sent on release.
  uint32_t pending_requests_ = 0;
  State state_ = State::open;
  Obstacle obstacle_ = Obstacle::none;
  bool filled_mesh_ = false;
  bool timers_paused_ = false;
  bool released_ = false;
};

}  // namespace pssp::network
