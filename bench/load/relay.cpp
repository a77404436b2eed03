// The least that a broker could do: copy one connection's bytes to others, without looking at them. A client
// opens with one byte that names its role, and gets it back.

#include <list>

#include "bench/load/commands.h"
#include "bench/load/fleet.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/io/acceptor.h"

namespace pssp::bench {
namespace {

constexpr std::string_view kRelayPublisher = "P";
constexpr std::string_view kRelaySubscriber = "S";
// A subscriber that is further behind is cut off.
constexpr size_t kMaxRelayBacklogBytes = 256 * kMiB;

class RelayPeer final : public io::SocketHandler {
 public:
  RelayPeer(io::EventLoop& loop, UniqueFd fd, std::list<RelayPeer>& peers)
      : socket_(loop.attach(std::move(fd), *this)), peers_(peers) {}

  bool has_ended() const { return socket_ == nullptr; }

 private:
  void on_received(std::string_view bytes) override {
    if (!std::exchange(greeted_, true)) {
      subscribes_ = bytes == kRelaySubscriber;
      return send(bytes);
    }
    for (RelayPeer& peer : peers_) {
      if (peer.subscribes_ && !peer.has_ended()) peer.send(bytes);
    }
  }

  void on_input_ended(int /*error*/) override { socket_.reset(); }

  void send(std::string_view bytes) {
    if (socket_->unsent_bytes() > kMaxRelayBacklogBytes) return socket_.reset();
    socket_->output().append(bytes);
    socket_->flush();
  }

  io::SocketPtr socket_;
  std::list<RelayPeer>& peers_;
  bool greeted_ = false;
  bool subscribes_ = false;
};

class RelayClient final : public Client {
 public:
  using Client::Client;

  void publish(std::string_view /*topic*/, std::string_view payload) override { out().append(payload); }

 private:
  void greet() override { out().append(role().subscribes ? kRelaySubscriber : kRelayPublisher); }

  size_t parse(std::string_view input) override {
    size_t used = 0;
    if (!std::exchange(greeted_, true)) {
      ready();
      ++used;
    }
    for (const size_t bytes = options().payload_bytes; input.size() - used >= bytes; used += bytes) {
      deliver(input.substr(used, bytes));
    }
    return used;
  }

  bool greeted_ = false;
};

}  // namespace

std::unique_ptr<Client> make_relay_client(Fleet& fleet, Role role) {
  return std::make_unique<RelayClient>(fleet, std::move(role));
}

void run_relay(const Options& options) {
  const Address address = required_address(options);
  if (!resolve(address).front().is_loopback()) throw Failure("the relay listens on loopback only");
  io::Doorbell doorbell;
  const std::unique_ptr<io::EventLoop> loop = make_loop(doorbell);
  UniqueFd listener = io::listen_on(address);
  console::remark(concat("ready on ", io::local_address(listener.get()).numeric().to_string()));
  std::list<RelayPeer> peers;
  const auto on_accepted = [&](UniqueFd fd, const SocketAddress& /*from*/) {
    peers.remove_if([](const RelayPeer& peer) { return peer.has_ended(); });
    peers.emplace_back(*loop, std::move(fd), peers);
  };
  const io::Acceptor acceptor(*loop, std::move(listener), on_accepted, [](int /*error*/) {});
  for (;;) loop->poll(kNever);
}

}  // namespace pssp::bench
