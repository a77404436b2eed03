#pragma once

#include <memory>

#include "bench/load/options.h"
#include "bench/load/payload.h"
#include "bench/load/target.h"
#include "common/crypto/transport.h"
#include "common/io/event_loop.h"

namespace pssp::bench {

class Fleet;

struct Credentials {
  std::string client_id;
  std::string password;
};

// What one connection is for.
struct Role {
  std::string name;         // Unique within a run.
  bool subscribes = false;  // Otherwise it publishes.
  std::string leaf;         // Subscribes to PREFIX/leaf; if empty, to all of the run's topics.
  uint64_t bystanders = 0;  // Further subscriptions that match nothing.
  bool resumes = false;     // A device: its cursor outlives the run.
  const Credentials* credentials = nullptr;  // Null for the profile's.
};

// One connection. A subclass speaks one protocol, as much of it as the load needs; this class moves the
// bytes, so that every protocol gets the same batching.
class Client : private io::SocketHandler {
 public:
  Client(Fleet& fleet, Role role) : fleet_(fleet), role_(std::move(role)) {}
  virtual ~Client() = default;

  void connect(io::EventLoop& loop);
  // Seals what was written, to leave with the loop's next turn.
  void flush();
  size_t unsent_bytes() const { return socket_->unsent_bytes() + plaintext_out_.size(); }

  // What stands between the levels of a topic.
  virtual char separator() const { return '/'; }
  virtual void publish(std::string_view topic, std::string_view payload) = 0;
  virtual void keep_alive() {}
  // Removes what the server would otherwise keep for this connection, and calls left() when that is done.
  virtual void leave() { left(); }

  uint64_t unconfirmed = 0;  // QoS 1 publishes.
  Tally received;

 protected:
  // These throw a Failure, which ends the run.
  virtual void greet() = 0;
  // Handles the whole frames at the start of `input`, and returns their size.
  virtual size_t parse(std::string_view input) = 0;

  // Writes the acknowledgements that the turn's input has called for.
  virtual void before_flush() {}

  ByteBuffer& out() {
    if (!wants_flush_) want_flush();
    return transport_.is_plaintext() ? socket_->output() : plaintext_out_;
  }
  void want_flush();
  // From here on both directions go through `transport`, starting after what parse() is about to return.
  void secure(crypto::Transport transport);
  bool is_secure() const { return transport_.established() && !transport_.is_plaintext(); }

  void ready();
  void left();
  void deliver(std::string_view payload);
  void confirm(uint64_t publishes);

  const Options& options() const;
  const Target& target() const;
  const Role& role() const { return role_; }
  // With `wildcard` for any one level, unless a single topic is meant.
  std::string filter(char wildcard) const;

 private:
  void on_received(std::string_view bytes) override;
  void on_input_ended(int error) override;
  void receive(std::string_view bytes);

  Fleet& fleet_;
  const Role role_;
  io::SocketPtr socket_;
  crypto::Transport transport_;
  ByteBuffer plaintext_in_;
  ByteBuffer plaintext_out_;
  bool wants_flush_ = false;
};

std::unique_ptr<Client> make_pssp_client(Fleet& fleet, Role role);
std::unique_ptr<Client> make_nats_client(Fleet& fleet, Role role);
std::unique_ptr<Client> make_mqtt_client(Fleet& fleet, Role role);
std::unique_ptr<Client> make_redis_client(Fleet& fleet, Role role);
std::unique_ptr<Client> make_relay_client(Fleet& fleet, Role role);

// Appends all pieces with one check for room.
template <typename... Pieces>
void append_all(ByteBuffer& out, const Pieces&... pieces) {
  char* at = out.extend((std::string_view(pieces).size() + ...));
  ((at = std::copy_n(std::string_view(pieces).data(), std::string_view(pieces).size(), at)), ...);
}

}  // namespace pssp::bench
