// The least that a broker could do: copy one connection's bytes to others, without looking at them. A client
// opens with one byte that names its role, and gets it back. A QoS 1 publisher follows that byte with the
// size of its messages; each of them goes to one subscriber, and is answered with one byte. With --sync
// they are on disk first.

#include <list>

#include "bench/load/commands.h"
#include "bench/load/fleet.h"
#include "bench/load/journal.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/io/acceptor.h"

namespace pssp::bench {
namespace {

constexpr std::string_view kRelayPublisher = "P";
constexpr std::string_view kRelayAnsweredPublisher = "A";
constexpr std::string_view kRelaySubscriber = "S";
// A subscriber that is further behind is cut off.
constexpr size_t kMaxRelayBacklogBytes = 256 * kMiB;

class RelayPeer final : public io::SocketHandler {
 public:
  struct Subscribers {
    std::vector<RelayPeer*> peers;
    size_t dealt = 0;  // Messages so far, which says who gets the next.
  };

  RelayPeer(io::EventLoop& loop, UniqueFd fd, Subscribers& subscribers, std::optional<Journal>& journal)
      : socket_(loop.attach(std::move(fd), *this)), subscribers_(subscribers), journal_(journal) {}

  bool has_ended() const { return socket_ == nullptr; }

 private:
  void on_received(std::string_view bytes) override {
    if (!greeted_) return greet(bytes);
    if (message_bytes_ > 0) return deal_out(bytes);
    for (RelayPeer* peer : subscribers_.peers) peer->send(bytes);
  }

  void on_input_ended(int /*error*/) override {
    if (subscribes_) std::erase(subscribers_.peers, this);
    socket_.reset();
  }

  void greet(std::string_view greeting) {
    greeted_ = true;
    ByteReader reader(greeting);
    const std::string_view role = reader.take(1);
    subscribes_ = role == kRelaySubscriber;
    if (subscribes_) subscribers_.peers.push_back(this);
    if (role == kRelayAnsweredPublisher) message_bytes_ = reader.read<uint32_t>();
    send(role);
  }

  void deal_out(std::string_view bytes) {
    if (!partial_.empty()) {
      const size_t missing = std::min(message_bytes_ - partial_.size(), bytes.size());
      partial_.append(bytes.substr(0, missing));
      bytes.remove_prefix(missing);
      if (partial_.size() < message_bytes_) return;
      pass_on(partial_);
    }
    for (; bytes.size() >= message_bytes_; bytes.remove_prefix(message_bytes_)) {
      pass_on(bytes.substr(0, message_bytes_));
    }
    partial_ = bytes;
  }

  void pass_on(std::string_view message) {
    if (journal_) journal_->add(message);
    const std::vector<RelayPeer*>& peers = subscribers_.peers;
    if (!peers.empty()) peers[subscribers_.dealt++ % peers.size()]->send(message);
    send(kRelayAnsweredPublisher);
  }

  // A peer that is too far behind sees its connection end, and hangs up.
  void send(std::string_view bytes) {
    if (cut_off_) return;
    cut_off_ = socket_->unsent_bytes() > kMaxRelayBacklogBytes;
    if (cut_off_) return socket_->finish_sending();
    socket_->output().append(bytes);
    socket_->flush();
  }

  io::SocketPtr socket_;
  Subscribers& subscribers_;
  std::optional<Journal>& journal_;
  bool greeted_ = false;
  bool subscribes_ = false;
  bool cut_off_ = false;
  size_t message_bytes_ = 0;  // Of a publisher that is answered.
  std::string partial_;       // The start of its next message.
};

class RelayClient final : public Client {
 public:
  using Client::Client;

  void publish(std::string_view /*topic*/, std::string_view payload) override { out().append(payload); }

 private:
  void greet() override {
    if (role().subscribes) return out().append(kRelaySubscriber);
    if (options().qos == 0) return out().append(kRelayPublisher);
    out().append(kRelayAnsweredPublisher);
    out().append_be(static_cast<uint32_t>(options().payload_bytes));
  }

  size_t parse(std::string_view input) override {
    size_t used = 0;
    if (!std::exchange(greeted_, true)) {
      ready();
      ++used;
    }
    if (!role().subscribes) {
      confirm(input.size() - used);
      return input.size();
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
  std::optional<Journal> journal;
  if (options.sync) journal.emplace(options.directory);
  io::Doorbell doorbell;
  const std::unique_ptr<io::EventLoop> loop = make_loop(doorbell);
  UniqueFd listener = io::listen_on(address);
  console::remark(concat("ready on ", io::local_address(listener.get()).numeric().to_string()));
  RelayPeer::Subscribers subscribers;
  std::list<RelayPeer> peers;
  size_t next_sweep = 0;  // Doubles, so that accepting a fleet takes linear time.
  const auto on_accepted = [&](UniqueFd fd, const SocketAddress& /*from*/) {
    if (peers.size() >= next_sweep) {
      peers.remove_if([](const RelayPeer& peer) { return peer.has_ended(); });
      next_sweep = 2 * peers.size();
    }
    peers.emplace_back(*loop, std::move(fd), subscribers, journal);
  };
  const io::Acceptor acceptor(*loop, std::move(listener), on_accepted, [](int /*error*/) {});
  for (;;) {
    loop->poll(kNever);
    // What the peers have flushed leaves with the next poll.
    if (journal) journal->sync();
  }
}

}  // namespace pssp::bench
