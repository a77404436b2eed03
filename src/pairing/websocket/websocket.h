#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/address.h"
#include "common/base/clock.h"
#include "pairing/websocket/tls.h"

// Text messages over ws:// and wss://, for a server and a client alike. Boost.Beast stays in websocket.cpp.
namespace pssp::websocket {

using ConnectionId = uint64_t;

struct Limits {
  // Beyond it an upgrade gets HTTP 503. As many again may be in their handshake; then the oldest is dropped.
  size_t connections = 128;
  // A longer or a binary message closes the connection.
  size_t message_bytes = 4096;
  size_t queued_messages = 4;
  // From the first byte of DNS or TCP to the end of the upgrade.
  Duration handshake = std::chrono::seconds(10);
  // From the upgrade, regardless of activity.
  Duration lifetime = std::chrono::seconds(120);
  // For one message, or for the closing handshake.
  Duration write = std::chrono::seconds(5);
};

// Called only from inside Loop::run_one, and free to call the loop's other methods.
class Handler {
 public:
  virtual ~Handler() = default;
  virtual void on_open(ConnectionId id) = 0;
  virtual void on_text(ConnectionId id, std::string_view text) = 0;
  // A ping, which is answered, or a pong.
  virtual void on_control(ConnectionId /*id*/) {}
  // Once for every connection, opened or not, as soon as it can carry no further message.
  virtual void on_closed(ConnectionId id, std::string_view cause) = 0;
  virtual void on_signal() = 0;
};

// It belongs to one thread. Destroying it drops every connection.
class Loop {
 public:
  // Without a TLS context, listen() serves ws:// and connect() must not ask for TLS.
  Loop(Handler& handler, const Limits& limits, TlsContext tls);
  ~Loop();

  // Returns the bound address, or throws a Failure. `GET /healthz` gets 200, and any other request that is
  // no WebSocket upgrade gets 400.
  Address listen(const Address& address);
  ConnectionId connect(const Address& address, const std::string& target, bool tls);

  // False if the connection is not open or its queue is full.
  bool send(ConnectionId id, std::string text);
  // Sends what is queued, then a close frame without a status code.
  void close(ConnectionId id);
  // Including those that are still opening or closing.
  size_t connection_count() const;

  // From now on these signals go to the handler instead of ending the process.
  void catch_signals(std::initializer_list<int> signals);

  // Returns after one piece of work, or at the deadline.
  void run_one(Instant deadline);

 private:
  class Connection;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pssp::websocket
