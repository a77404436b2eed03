#pragma once

#include <doctest/doctest.h>

#include <functional>

#include "broker/control/controller.h"

// The real control thread, turn by turn, on loopback sockets. The test plays the clock, the persistence
// thread, the one core and the hash workers, so it decides what happens between any two steps.
namespace pssp::control {

inline constexpr std::string_view kPassword = "secret";

// A listening port that nobody else can take before the broker binds it.
class ReservedPort {
 public:
  ReservedPort();
  const Address& address() const { return address_; }

 private:
  UniqueFd socket_;
  Address address_;
};

class Rig {
 public:
  enum class Port { plaintext, aes_only, management };

  explicit Rig(const std::function<void(config::Config&)>& adjust = {});

  // Takes turns, in which no time passes, until `done`.
  void run_until(const std::function<bool()>& done);
  // Takes enough turns for whatever is under way to show.
  void settle();
  // Time passes while the thread runs, or while it cannot.
  void pass(Duration time);
  void pause(Duration time);
  void send_stop_signal();
  bool has_stopped() const { return has_stopped_; }

  // Does the jobs that the hash workers have been given, and returns how many those were.
  size_t do_hashes();

  template <typename Request>
  Request expect_request() {
    return expect<Request>(storage_.requests);
  }
  bool has_request();
  void reply(messages::ControlReply reply) { storage_.replies.send(std::move(reply)); }

  template <typename Order>
  Order expect_order() {
    return expect<Order>(cores_.control(0).orders);
  }
  bool has_order();
  void report(messages::CoreReport report) { cores_.control(0).reports.send(std::move(report)); }

  const Address& address(Port port) const { return ports_[static_cast<size_t>(port)].address(); }

 private:
  template <typename Wanted, typename Message>
  Wanted expect(io::Pipe<Message>& pipe) {
    run_until([&] { return pipe.depth() > 0; });
    Message message = pipe.receive().value();
    REQUIRE(std::holds_alternative<Wanted>(message));
    return std::get<Wanted>(std::move(message));
  }

  void turn();

  std::array<ReservedPort, 3> ports_;
  Instant now_ = Clock::now();
  Signals signals_;
  io::Doorbell doorbell_;
  messages::CoreLinks cores_{1, doorbell_, 64 * kMiB};
  messages::StorageLinks storage_{doorbell_, cores_.doorbells()};
  HashPool hashes_{1, doorbell_};
  std::optional<Controller> controller_;
  bool has_stopped_ = false;
};

// The far end of a connection. Whatever waits for the broker makes the rig take turns.
class Caller {
 public:
  // On the management port it authenticates too.
  Caller(Rig& rig, Rig::Port port);

  void exchange_keys();
  void send(wire::FrameType type, const json::Object& body);
  // Closes the sending side.
  void hang_up();
  // Resets the connection.
  void vanish();

  json::Object expect(wire::FrameType type);
  std::string expect_error() { return expect(wire::FrameType::error).string("code"); }
  void expect_closed();
  // Whether nothing more has come, not even the end of the stream.
  bool has_heard_nothing();

 private:
  void receive();
  void send_bytes(std::string_view bytes);

  Rig& rig_;
  const Rig::Port port_;
  UniqueFd socket_;
  std::optional<crypto::Transport> transport_;
  ByteBuffer received_;
  ByteBuffer frames_;
  bool is_closed_ = false;
};

messages::PrincipalPtr make_principal(const std::string& client_id);

// The steps of a login. Each returns once the broker has asked for the next.
messages::SessionId send_connect(Rig& rig, Caller& caller, const std::string& client_id = "device");
void find_principal(Rig& rig, messages::SessionId session, const std::string& client_id = "device");
messages::Admit verify_password(Rig& rig);
// All the steps, on the plaintext port.
std::unique_ptr<messages::Adopt> log_in(Rig& rig, Caller& caller, const std::string& client_id = "device");

}  // namespace pssp::control
