#include <doctest/doctest.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <deque>
#include <thread>

#include "common/base/failure.h"
#include "common/io/acceptor.h"
#include "unit/support/skipping.h"

namespace pssp::io {
namespace {

using namespace std::chrono_literals;

struct Peer final : SocketHandler {
  void on_received(std::string_view bytes) override { received += bytes; }
  void on_input_ended(int /*error*/) override { ended = true; }
  void on_sent(size_t bytes) override { sent += bytes; }
  void on_detached(UniqueFd fd, ByteBuffer bytes) override {
    detached = std::move(fd);
    unsent = std::move(bytes);
    socket.reset();
  }

  void send(std::string_view bytes) const {
    socket->output().append(bytes);
    socket->flush();
  }

  SocketPtr socket;
  std::string received;
  size_t sent = 0;
  bool ended = false;
  UniqueFd detached;
  ByteBuffer unsent;
};

UniqueFd connect_to(int listener) {
  const SocketAddress address = local_address(listener);
  UniqueFd fd(socket(AF_INET, SOCK_STREAM, 0));
  REQUIRE(connect(fd.get(), address.get(), address.size) == 0);
  fcntl(fd.get(), F_SETFL, O_NONBLOCK);
  return fd;
}

struct Bench {
  explicit Bench(const LoopOptions& options) : loop(EventLoop::create(options, doorbell)) {}

  std::array<Peer, 2>& add_pair() {
    auto& [left, right] = pairs.emplace_back();
    left.socket = loop->attach(connect_to(listener.get()), left);
    pollfd ready{.fd = listener.get(), .events = POLLIN};
    REQUIRE(::poll(&ready, 1, 60'000) == 1);
    right.socket = loop->attach(UniqueFd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK)), right);
    return pairs.back();
  }

  // Each poll may sleep to the end, so a lost wake-up fails the test.
  void run_until(const std::function<bool()>& done) const {
    const Instant deadline = Clock::now() + 60s;
    while (!done()) {
      loop->poll(deadline);
      REQUIRE(loop->now() < deadline);
    }
  }

  void run_turns(int turns) const {
    while (turns-- > 0) loop->poll(Clock::now());
  }

  Doorbell doorbell;
  std::unique_ptr<EventLoop> loop;
  UniqueFd listener = listen_on({"127.0.0.1", 0});
  std::deque<std::array<Peer, 2>> pairs;
};

void on_each_backend(const std::function<void(Bench&)>& test, Duration busy_poll = {}) {
  for (const Backend backend : {Backend::epoll, Backend::io_uring}) {
    INFO(std::string(to_string(backend)));
    if (const auto why = why_io_uring_is_unusable(); why && backend == Backend::io_uring) {
      pssp::test::note_skipped(*why);
      continue;
    }
    Bench bench({backend, busy_poll});
    test(bench);
  }
}

// More than the kernel's buffers and the ring's hold, and with no short period.
const std::string& long_stream() {
  static const std::string stream = [] {
    std::string bytes(12 * kMiB, '.');
    for (size_t at = 0; at < bytes.size(); at += 256) store_be(&bytes[at], at);
    return bytes;
  }();
  return stream;
}

TEST_CASE("a long stream arrives whole, and then its end") {
  on_each_backend([](Bench& bench) {
    auto& [left, right] = bench.add_pair();
    left.send(long_stream());
    bench.run_turns(2);
    left.send("tail");
    left.socket->finish_sending();
    bench.run_until([&] { return right.ended; });
    CHECK((right.received == long_stream() + "tail"));
    CHECK(left.sent == right.received.size());
    right.send("the other way still works");
    bench.run_until([&] { return left.received == "the other way still works"; });
  });
}

TEST_CASE("a paused socket is not read, and loses nothing") {
  on_each_backend([](Bench& bench) {
    auto& [left, right] = bench.add_pair();
    bench.run_turns(1);
    right.socket->pause_reading();
    bench.run_turns(3);
    left.send(long_stream());
    bench.run_turns(10);
    CHECK(right.received.empty());
    for (size_t goal = kMiB; goal <= long_stream().size(); goal += kMiB) {
      right.socket->pause_reading();
      bench.run_turns(1);
      right.socket->resume_reading();
      bench.run_until([&] { return right.received.size() >= goal; });
    }
    CHECK((right.received == long_stream()));
  });
}

TEST_CASE("a socket that is detached in the middle of two streams loses no byte") {
  on_each_backend([](Bench& bench) {
    auto& [left, right] = bench.add_pair();
    left.send(long_stream());
    right.send(long_stream());
    bench.run_until([&] { return !right.received.empty(); });
    right.send("tail");
    right.socket->detach();
    bench.run_until([&] { return !right.socket; });
    right.socket = bench.loop->attach(std::move(right.detached), right);
    right.send(right.unsent.view());
    left.socket->finish_sending();
    right.socket->finish_sending();
    bench.run_until([&] { return left.ended && right.ended; });
    CHECK((right.received == long_stream()));
    CHECK((left.received == long_stream() + "tail"));
  });
}

TEST_CASE("closing with a send in flight ends the peer's input, and the peer's output is discarded") {
  on_each_backend([](Bench& bench) {
    auto& [left, right] = bench.add_pair();
    left.send(long_stream());
    bench.run_turns(2);
    left.socket.reset();
    right.send(long_stream());
    bench.run_until([&] { return right.ended && right.socket->unsent_bytes() == 0; });
    CHECK(right.sent == long_stream().size());
  });
}

TEST_CASE("more senders than receive buffers are all served") {
  on_each_backend([](Bench& bench) {
    for (int i = 0; i < 300; ++i) bench.add_pair()[0].send("hello");
    for (const auto& pair : bench.pairs) bench.run_until([&] { return pair[1].received == "hello"; });
  });
}

// Appends `count` connected sockets to `ends`, whose peers are on the loop and have nothing to read yet.
void attach_quiet_peers(Bench& bench, size_t count, std::vector<UniqueFd>& ends) {
  while (count-- > 0) {
    std::array<int, 2> pair{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) == 0);
    Peer& peer = bench.pairs.emplace_back()[0];
    peer.socket = bench.loop->attach(UniqueFd(pair[0]), peer);
    ends.emplace_back(pair[1]);
  }
  bench.run_turns(2);
}

TEST_CASE("one turn serves a couple of hundred sockets that have become ready") {
  on_each_backend([](Bench& bench) {
    std::vector<UniqueFd> ends;
    attach_quiet_peers(bench, 200, ends);
    for (const UniqueFd& end : ends) REQUIRE(write(end.get(), "x", 1) == 1);
    bench.run_turns(1);
    for (const auto& pair : bench.pairs) REQUIRE(pair[0].received == "x");
  });
}

TEST_CASE("a loop that reads sparingly takes one read's worth before a pause has its effect") {
  on_each_backend([](Bench& bench) {
    std::vector<UniqueFd> ends;
    attach_quiet_peers(bench, 1, ends);
    bench.loop->read_sparingly(true);
    bench.run_turns(3);
    const ssize_t sent = write(ends[0].get(), long_stream().data(), 160 * kKiB);
    REQUIRE(sent == 160 * kKiB);
    Peer& peer = bench.pairs[0][0];
    bench.run_until([&] { return !peer.received.empty(); });
    peer.socket->pause_reading();
    bench.run_turns(5);
    CHECK(peer.received.size() <= 64 * kKiB);
    peer.socket->resume_reading();
    bench.run_until([&] { return peer.received == long_stream().substr(0, sent); });
  });
}

TEST_CASE("the doorbell ends a sleep or a spin, every time") {
  for (const Duration busy_poll : {Duration(0), Duration(50us)}) {
    const auto test = [](Bench& bench) {
      std::atomic<int> asked = 0;
      std::atomic<int> answered = 0;
      const std::jthread other([&] {
        for (int round = 1; round <= 200; ++round) {
          asked.wait(round - 1);
          answered = round;
          bench.doorbell.ring();
        }
      });
      for (int round = 1; round <= 200; ++round) {
        asked = round;
        asked.notify_one();
        bench.run_until([&] { return answered == round; });
      }
    };
    on_each_backend(test, busy_poll);
  }
}

TEST_CASE("an idle loop sleeps until its deadline, even with a paused socket that has hung up") {
  on_each_backend([](Bench& bench) {
    auto& [left, right] = bench.add_pair();
    right.socket->pause_reading();
    right.socket->finish_sending();
    left.socket.reset();
    bench.doorbell.announce_sleep();
    bench.doorbell.ring();
    int turns = 0;
    for (const Instant deadline = Clock::now() + 50ms; bench.loop->now() < deadline; ++turns) {
      bench.loop->poll(deadline);
    }
    // A loop that spins takes thousands. Each ring that an earlier test closed may interrupt one sleep.
    CHECK(turns < 100);
  });
}

TEST_CASE("without descriptors the acceptor backs off, and then accepts who waited") {
  on_each_backend([](Bench& bench) {
    const UniqueFd client = connect_to(bench.listener.get());
    int accepted = 0;
    std::vector<Instant> failures;
    const Acceptor acceptor(
        *bench.loop, std::move(bench.listener),
        [&](UniqueFd /*fd*/, const SocketAddress& peer) { accepted += peer.is_loopback() ? 1 : 0; },
        [&](int /*error*/) { failures.push_back(bench.loop->now()); });
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    bench.run_until([&] { return failures.size() == 2; });
    setrlimit(RLIMIT_NOFILE, &usual);
    CHECK(failures[1] - failures[0] >= Acceptor::kBackOff);
    bench.run_until([&] { return accepted == 1; });
  });
}

TEST_CASE("a port in use is named") {
  const UniqueFd first = listen_on({"127.0.0.1", 0});
  const Address address = local_address(first.get()).numeric();
  const std::string expected = "cannot listen on " + address.to_string() + ": Address already in use";
  CHECK_THROWS_WITH_AS(listen_on(address), expected.c_str(), Failure);
}

}  // namespace
}  // namespace pssp::io
