#include <poll.h>
#include <sys/socket.h>

#include <map>
#include <thread>

#include "broker/network/core.h"
#include "unit/broker/network/frames.h"
#include "unit/support/skipping.h"

// Real cores on their own threads, with sealed records over socket pairs. The test's thread plays the control
// thread, the persistence thread and the clients.
namespace pssp::network::test {
namespace {

using namespace std::chrono_literals;

struct Remote {
  void send(std::string_view plaintext) { transport.seal(plaintext, unsent); }

  // Says whether anything moved.
  bool exchange() {
    const ssize_t sent = unsent.empty() ? 0 : ::send(fd.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (sent > 0) unsent.consume(sent);
    if (!reads || closed) return sent > 0;
    std::array<char, 64 * kKiB> buffer;
    const ssize_t received = recv(fd.get(), buffer.data(), buffer.size(), 0);
    closed = received == 0 || (received < 0 && errno != EAGAIN);
    if (received <= 0) return sent > 0;
    REQUIRE(transport.open({buffer.data(), static_cast<size_t>(received)}, stream));
    take_frames(stream, frames);
    return true;
  }

  std::string last_code() const { return frames.back().json().string("code"); }

  messages::SessionId session = 0;
  UniqueFd fd;
  crypto::Transport transport;
  ByteBuffer unsent;
  ByteBuffer stream;
  std::vector<Frame> frames;
  bool reads = true;
  bool closed = false;
};

class RunningCores {
 public:
  RunningCores(io::Backend backend, size_t count, uint64_t budget_bytes, Duration stall_grace)
      : links(count, doorbell_, budget_bytes), storage_(doorbell_, links.doorbells()) {
    for (size_t index = 0; index < count; ++index) {
      threads_.emplace_back([this, backend, index, stall_grace] {
        Core(index, {backend}, links, *storage_.cores[index], stall_grace).run();
      });
    }
  }

  ~RunningCores() {
    remotes_.clear();
    stop({wire::make_error(wire::code::kStorageFailed, "the test is over"), false});
  }

  // `early` is what the control thread has received but not opened.
  Remote& connect(size_t core, std::string_view early = {}) {
    std::array<int, 2> pair{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) == 0);
    const crypto::Key up{1};
    const crypto::Key down{2};
    Remote& remote = remotes_.emplace_back(
        Remote{remotes_.size() + 1, UniqueFd(pair[0]), crypto::Transport::records(up, down)});
    auto adopt = std::make_unique<messages::Adopt>(
        messages::Adopt{terms_for(remote.session), UniqueFd(pair[1]), crypto::Transport::records(down, up)});
    adopt->transport.seal(frame(FrameType::ready), adopt->unsent);
    adopt->greeting.append(frame(FrameType::connack, "{}"));
    remote.transport.seal(early, adopt->received);
    links.control(core).orders.send(std::move(adopt));
    run_until([&] { return remote.frames.size() >= (early.empty() ? 2 : 3); });
    REQUIRE(remote.frames[1].type == FrameType::connack);
    remote.frames.clear();
    return remote;
  }

  void stop(const messages::StopCore& order) {
    for (size_t core = 0; core < links.size(); ++core) links.control(core).orders.send(order);
  }

  void run_until(const std::function<bool()>& done) {
    for (const Instant deadline = Clock::now() + 120s; !done();) {
      REQUIRE(Clock::now() < deadline);
      bool moved = false;
      for (Remote& remote : remotes_) moved |= remote.exchange();
      for (size_t core = 0; core < links.size(); ++core) serve(core);
      if (!moved) poll(nullptr, 0, 1);
    }
  }

 private:
  io::Doorbell doorbell_;

 public:
  messages::CoreLinks links;
  std::map<messages::SessionId, std::string> reasons;
  size_t cuts_confirmed = 0;
  size_t stopped = 0;
  messages::CoreStats stats;  // Core 0's.

 private:
  void serve(size_t core) {
    messages::CoreLink& link = *storage_.cores[core];
    // A session's end is answered after its publishes, which a core sends after its commands.
    std::vector<messages::Command> commands = std::exchange(ends_[core], {});
    while (auto batch = link.commands.receive())
      std::move(batch->begin(), batch->end(), back_inserter(commands));
    messages::EventBatch events;
    while (const auto batch = link.publishes.receive()) {
      for (const messages::QueuedPublish& queued : batch->publishes) {
        answer(queued, events);
        ++answered_[queued.session];
      }
    }
    for (messages::Command& command : commands) {
      const auto* end = std::get_if<messages::SessionEnded>(&command.action);
      const bool early = end != nullptr && end->publishes > answered_[command.session];
      early ? ends_[core].push_back(std::move(command)) : answer(command, events);
    }
    link.events.flush();
    if (!events.events.empty()) link.events.send(std::move(events));

    while (const auto report = links.control(core).reports.receive()) {
      if (const auto* closed = std::get_if<messages::SessionClosed>(&*report))
        reasons[closed->session] = closed->reason;
      if (const auto* figures = std::get_if<messages::CoreStats>(&*report); figures && core == 0)
        stats = *figures;
      cuts_confirmed += std::holds_alternative<messages::CutConfirmed>(*report) ? 1 : 0;
      stopped += std::holds_alternative<messages::Stopped>(*report) ? 1 : 0;
    }
  }

  messages::StorageLinks storage_;
  std::deque<Remote> remotes_;
  std::map<size_t, std::vector<messages::Command>> ends_;
  std::map<messages::SessionId, uint64_t> answered_;
  std::vector<std::jthread> threads_;
};

void with_cores(size_t count, uint64_t budget_bytes, const std::function<void(RunningCores&)>& test,
                Duration stall_grace = 300ms) {
  for (const io::Backend backend : {io::Backend::epoll, io::Backend::io_uring}) {
    INFO(std::string(to_string(backend)));
    if (const auto why = io::why_io_uring_is_unusable(); why && backend == io::Backend::io_uring) {
      pssp::test::note_skipped(*why);
      continue;
    }
    RunningCores cores(backend, count, budget_bytes, stall_grace);
    test(cores);
  }
}

void check_order_by_publisher(const Remote& subscriber) {
  std::map<char, int> last;
  for (const Frame& each : subscriber.frames) {
    const std::string payload = each.payload();
    const int number = std::stoi(payload.substr(1));
    REQUIRE(number > std::exchange(last[payload[0]], number));
  }
}

TEST_CASE("publishers on three cores reach every subscriber, and one member, in order") {
  with_cores(3, 1024 * kMiB, [](RunningCores& cores) {
    constexpr size_t kEach = 2000;
    std::vector<Remote*> viewers;
    std::vector<Remote*> members;
    for (size_t core = 0; core < 3; ++core) {
      viewers.push_back(&cores.connect(core, subscribe(1, "news/#")));
      members.push_back(&cores.connect(core, subscribe(1, "jobs/#")));
    }
    for (size_t core = 0; core < 3; ++core) {
      for (size_t number = 1; number <= kEach; ++number) {
        const std::string payload = static_cast<char>('a' + core) + std::to_string(number);
        viewers[core]->send(publish("news/a", payload) + publish("jobs/a", payload));
      }
    }
    cores.run_until([&] {
      size_t shared = 0;
      for (const Remote* member : members) shared += member->frames.size();
      const auto has_all = [&](const Remote* viewer) { return viewer->frames.size() == 3 * kEach; };
      return shared == 3 * kEach && std::all_of(viewers.begin(), viewers.end(), has_all);
    });
    for (const Remote* viewer : viewers) check_order_by_publisher(*viewer);
    for (const Remote* member : members) check_order_by_publisher(*member);
    cores.run_until([&] { return cores.stats.totals.messages_in == 2 * kEach; });
    CHECK(cores.stats.connections == 2);
  });
}

TEST_CASE("a bad record, a cut and a stop each end the right sessions") {
  with_cores(2, 1024 * kMiB, [](RunningCores& cores) {
    Remote& garbled = cores.connect(0);
    Remote& revoked = cores.connect(1);
    Remote& steady = cores.connect(1);
    garbled.unsent.append(std::string(40, '\xff'));
    cores.links.control(1).orders.send(messages::CutSessions{
        1, {{revoked.session, 99}, wire::make_error(wire::code::kCredentialsChanged, "rotated")}});
    for (uint64_t id = 1; id <= 100; ++id) steady.send(publish("news/a", "x", id));
    cores.run_until([&] { return garbled.closed && revoked.closed && steady.frames.size() == 100; });
    cores.run_until([&] { return cores.cuts_confirmed == 1 && cores.reasons.size() == 2; });
    CHECK(garbled.frames.empty());
    CHECK(cores.reasons[garbled.session] == "bad_record");
    CHECK(revoked.last_code() == "credentials_changed");

    // Two of them never close their side, so stopping also shows that the linger ends.
    cores.stop({wire::make_error(wire::code::kShuttingDown, "bye"), true});
    cores.run_until([&] { return steady.closed && cores.stopped == 2; });
    CHECK(steady.last_code() == "shutting_down");
    CHECK(cores.links.budget().used_bytes() == 0);
  });
}

TEST_CASE("when the budget is spent, those who hold half-sent frames are evicted and a bystander is not") {
  with_cores(1, 4 * kMiB, [](RunningCores& cores) {
    Remote& bystander = cores.connect(0, subscribe(1, "news/#"));
    const std::string large = publish("news/a", std::string(kMiB, 'x'));
    std::vector<Remote*> hoarders;
    for (int i = 0; i < 8; ++i) {
      hoarders.push_back(&cores.connect(0));
      hoarders.back()->send(large.substr(0, large.size() - 1));
    }
    cores.run_until([&] { return cores.reasons.size() >= 4; });
    const Remote& evicted = *hoarders.at(cores.reasons.begin()->first - hoarders[0]->session);
    cores.run_until([&] { return evicted.closed; });
    CHECK(evicted.last_code() == "server_busy");
    bystander.send(frame(FrameType::ping));
    cores.run_until([&] { return !bystander.frames.empty(); });
    CHECK(bystander.frames[0].type == FrameType::pong);
  });
}

TEST_CASE(
    "when memory is tight, a subscriber that does not read is evicted, and one that reads slowly is not") {
  // Long enough that this thread, which plays the slow one, does not stall by being descheduled.
  static constexpr Duration kStallGrace = 3s;
  const auto test = [](RunningCores& cores) {
    Remote& stalled = cores.connect(0, subscribe(1, "news/#"));
    Remote& slow = cores.connect(0, subscribe(1, "news/#"));
    stalled.reads = slow.reads = false;
    Remote& publisher = cores.connect(0);
    for (int i = 0; i < 3; ++i) publisher.send(publish("news/a", std::string(kMiB, 'x')));
    publisher.send(frame(FrameType::ping));
    cores.run_until([&] { return !publisher.frames.empty(); });

    messages::MemoryAccount others(cores.links.budget());
    others.charge(13 * kMiB);
    others.settle();
    // The slow one needs several times the grace for what it has been sent.
    Instant next_read;
    cores.run_until([&] {
      slow.reads = !cores.reasons.empty() || Clock::now() >= next_read;
      if (slow.reads) next_read = Clock::now() + (kStallGrace / 8);
      publisher.send(frame(FrameType::ping));
      return slow.frames.size() == 3 && !cores.reasons.empty();
    });
    CHECK(cores.reasons == decltype(cores.reasons){{stalled.session, "server_busy"}});
  };
  with_cores(1, 16 * kMiB, test, kStallGrace);
}

TEST_CASE("a subscriber that does not read is named among the slowest") {
  with_cores(1, 1024 * kMiB, [](RunningCores& cores) {
    Remote& slow = cores.connect(0, subscribe(1, "news/#"));
    slow.reads = false;
    Remote& publisher = cores.connect(0);
    for (int i = 0; i < 8; ++i) publisher.send(publish("news/a", std::string(kMiB, 'x')));
    cores.run_until([&] { return cores.stats.totals.messages_in == 8; });
    const uint64_t dropped = cores.stats.totals.dropped;
    CHECK(dropped > 0);
    CHECK(cores.stats.slowest.at(0).session == slow.session);
    slow.reads = true;
    cores.run_until([&] { return count_messages(slow.frames) == std::pair(8 - dropped, dropped); });
  });
}

}  // namespace
}  // namespace pssp::network::test
