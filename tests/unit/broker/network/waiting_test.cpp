#include <sys/socket.h>

#include "broker/network/connection.h"
#include "unit/broker/network/rig.h"

// Every wait ends, whatever other clients do, and none keeps the session of a client that has gone.
namespace pssp::network::test {
namespace {

messages::Terms terms_of_principal(Rig& rig, int64_t id) {
  auth::Principal principal = tester();
  principal.id = id;
  messages::Terms terms = terms_for(++rig.last_session, principal);
  return terms;
}

std::string small_publishes(uint64_t count) {
  std::string frames;
  for (uint64_t id = 1; id <= count; ++id) frames += publish("news/a", "x", id);
  return frames;
}

std::string start_of_upload() {
  return publish("news/a", std::string(kMiB, 'x'), 1).substr(0, 100);
}

void use_memory_elsewhere(Rig& rig, size_t bytes) {
  messages::MemoryAccount others(rig.links.budget());
  others.charge(bytes);
  others.settle();
  rig.settle();
}

size_t count_uploading(const Rig& rig) {
  return std::ranges::count_if(rig.cores[0].clients,
                               [](const Client& each) { return each.session.holds_upload(); });
}

TEST_CASE("a throttled session ends with the first send that fails") {
  Rig rig;
  ManualCore& core = rig.cores[0];
  const auto loop = io::EventLoop::create({io::Backend::epoll}, *rig.links.doorbells()[0]);
  std::array<int, 2> pair{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data()) == 0);
  UniqueFd client(pair[0]);
  messages::Adopt adopt{terms_for(1), UniqueFd(pair[1]),
                        crypto::Transport::records(crypto::Key{1}, crypto::Key{2})};
  adopt.terms.allowance = std::make_shared<messages::Allowance>();
  adopt.terms.allowance->set_limit({.messages_per_second = 0.001});
  adopt.opened.append(small_publishes(50));
  Agenda agenda;
  Connection connection(adopt, core.parts, *loop, agenda, rig.links.control(0).reports);
  const auto write_to_client = [&] {
    connection.session().send_queue().add_reply(
        [](ByteBuffer& out) { out.append(frame(FrameType::paused)); });
    connection.flush();
    loop->poll(loop->now());
    connection.advance();
    core.answer_all();
  };

  write_to_client();
  REQUIRE(agenda.paused == 1);
  CHECK(core.commands_of<messages::SessionEnded>().empty());
  client.reset();
  write_to_client();
  const auto ends = core.commands_of<messages::SessionEnded>();
  REQUIRE(ends.size() == 1);
  CHECK(ends[0].reason == messages::reason::kConnectionLost);
  CHECK(ends[0].publishes == 1);
}

TEST_CASE("a client that closed after its DISCONNECT has all its publishes handled, though a send failed") {
  Rig rig;
  Client& client = rig.connect();
  client.send(small_publishes(12) + frame(FrameType::disconnect));
  REQUIRE_FALSE(client.session.wants_input());
  client.session.on_output_failed("Broken pipe");
  rig.cores[0].turn();
  rig.settle();
  CHECK(rig.cores[0].publishes.size() == 12);
  CHECK(client.reason == messages::reason::kDisconnect);
}

TEST_CASE("a client that has gone waits for an upload no longer than its keepalive allows") {
  Rig rig(1, kMiB);
  Client& holder = rig.connect();
  Client& gone = rig.connect();
  for (Client* client : {&holder, &gone}) client->send(start_of_upload());
  gone.session.on_output_failed("Broken pipe");
  for (const bool stays : {true, false}) {
    rig.now += std::chrono::seconds(25);
    holder.send("x");
    rig.settle();
    CHECK(gone.session.is_open() == stays);
  }
  CHECK(gone.reason == messages::reason::kConnectionLost);
  CHECK_FALSE(rig.cores[0].parts.uploads.has_waiters());
}

TEST_CASE("one principal's uploads fill neither the room nor the line, however many it begins") {
  const std::string start = start_of_upload();
  for (const size_t connections : {100, 1000}) {
    Rig rig(1, 64 * kMiB);
    use_memory_elsewhere(rig, 32 * kMiB);
    for (size_t i = 0; i < connections; ++i) rig.connect(0, terms_of_principal(rig, 1)).send(start);
    rig.settle();
    CHECK(count_uploading(rig) == 7);  // Each is a little over 1 MiB.
    Client& bystander = rig.connect(0, terms_of_principal(rig, 2));
    bystander.send(start);
    CHECK(bystander.session.holds_upload());

    // The first in the principal's own line takes the place of one that ends.
    std::deque<Client>& clients = rig.cores[0].clients;
    clients[0].session.on_input_ended(messages::reason::kConnectionLost, "");
    rig.settle();
    CHECK(clients[7].session.holds_upload());
    CHECK(count_uploading(rig) == 8);
  }
}

TEST_CASE("an upload waits for the answer to the last upload, but not for a pause in small publishes") {
  Rig rig(1, 4 * kMiB);
  use_memory_elsewhere(rig, 2 * kMiB);
  Client& steady = rig.connect(0, terms_of_principal(rig, 1));
  uint64_t id = 0;
  const auto keep_publishing = [&] {
    for (int i = 0; i < 3; ++i) steady.send(publish("news/a", std::string(30 * kKiB, 'x'), ++id));
    rig.cores[0].turn();
  };
  Client& first = rig.connect(0, terms_of_principal(rig, 2));
  Client& second = rig.connect(0, terms_of_principal(rig, 3));
  keep_publishing();
  for (Client* client : {&first, &second}) client->send(start_of_upload());
  REQUIRE(first.session.holds_upload());

  first.send(publish("news/a", std::string(kMiB, 'x'), 1).substr(100));
  rig.cores[0].turn();
  CHECK(count_uploading(rig) == 0);
  rig.cores[0].answer_all();
  keep_publishing();
  CHECK(second.session.holds_upload());
}

TEST_CASE(
    "fan-outs get on while memory is tight and senders always wait, and their publisher is sent PAUSED") {
  Rig rig(1, 64 * kMiB);
  ManualCore& core = rig.cores[0];
  const std::vector<Client*> subscribers = rig.subscribers(100, "news/#");
  use_memory_elsewhere(rig, 48 * kMiB);
  core.has_senders = true;
  Client& publisher = rig.connect();
  rig.now += std::chrono::seconds(15);
  publisher.send(publish("news/a", std::string(60 * kKiB, 'x')));
  publisher.send(publish("jobs/a", "x"));
  REQUIRE_FALSE(publisher.session.wants_input());

  for (size_t turn = 0; turn < SessionParts::kMostTurnsWithoutFanOuts; ++turn) core.turn();
  CHECK(core.parts.counters.messages_out == 0);
  REQUIRE(publisher.frames.size() == 1);
  CHECK(publisher.frames[0].type == FrameType::paused);
  core.turn();
  CHECK(core.parts.counters.messages_out > 0);
  for (int turn = 0; turn < 40; ++turn) core.turn();
  CHECK(core.parts.counters.messages_out == subscribers.size());
  CHECK(publisher.session.wants_input());
}

TEST_CASE("a publisher that waits for another core is sent PAUSED") {
  Rig rig(2);
  rig.subscriber("news/#", 1);
  Client& publisher = rig.connect();
  for (int sent = 0; publisher.session.wants_input(); ++sent) {
    REQUIRE(sent < 1000);
    publisher.send(publish("news/a", std::string(60 * kKiB, 'x')));
    rig.cores[0].turn();
  }
  for (size_t expected = 1; expected <= 3; ++expected) {
    rig.now += std::chrono::seconds(15);
    rig.cores[0].turn();
    REQUIRE(publisher.frames.size() == expected);
    CHECK(publisher.frames.back().type == FrameType::paused);
  }
}

}  // namespace
}  // namespace pssp::network::test
