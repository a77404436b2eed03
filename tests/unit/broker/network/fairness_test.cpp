#include <map>

#include "unit/broker/network/rig.h"

// One principal cannot take what belongs to all.
namespace pssp::network::test {
namespace {

using namespace std::chrono_literals;

Client& connect_as(Rig& rig, int64_t principal_id, size_t core = 0,
                   std::shared_ptr<messages::Allowance> allowance = nullptr) {
  auth::Principal principal = tester();
  principal.id = principal_id;
  principal.client_id = "device-" + std::to_string(principal_id);
  messages::Terms terms = terms_for(++rig.last_session, principal);
  terms.max_unacked_publishes = 8192;
  terms.allowance = std::move(allowance);
  return rig.connect(core, std::move(terms));
}

std::string stored_burst(uint64_t count, size_t payload_bytes = 1) {
  const std::string payload(payload_bytes, 'x');
  std::string burst;
  for (uint64_t id = 1; id <= count; ++id) burst += publish("news/a", payload, id);
  return burst;
}

std::shared_ptr<messages::Allowance> allowance_of(const messages::RateLimit& limit) {
  auto allowance = std::make_shared<messages::Allowance>();
  allowance->set_limit(limit);
  return allowance;
}

uint64_t count_of(const Client& client, FrameType type) {
  return std::ranges::count(client.frames, type, &Frame::type);
}

// Takes a turn on each core at every `step`.
void pass_time(Rig& rig, Duration time, Duration step) {
  for (const Instant end = rig.now + time; rig.now < end;) {
    rig.now += step;
    for (ManualCore& core : rig.cores) {
      core.answer_all();
      core.turn();
    }
  }
}

TEST_CASE("a principal that floods on many connections has as little ahead of a quiet one as on a few") {
  for (const auto& [each, bytes] : {std::pair<size_t, size_t>(1000, 1), {8, 128 * kKiB}}) {
    for (const size_t connections : {4, 32}) {
      Rig rig;
      const auto& stored = rig.cores[0].publishes;
      Client& quiet = connect_as(rig, 1);
      quiet.send(publish("news/a", "x", 1));
      const std::string burst = stored_burst(each, bytes);
      for (size_t i = 0; i < connections; ++i) connect_as(rig, 2).send(burst);
      rig.cores[0].turn();
      quiet.send(publish("news/a", "x", 2));
      rig.cores[0].answer_all();
      CHECK(stored.back().session == quiet.session.id());
      CHECK(stored.size() - 2 <= PublishQueue::kPrincipalLimit.messages);
      CHECK((stored.size() - 2) * bytes <= PublishQueue::kPrincipalLimit.bytes);

      for (int rounds = 0; stored.size() < (each * connections) + 2; ++rounds) {
        REQUIRE(rounds < 100);
        rig.settle();
      }
      std::map<messages::SessionId, uint64_t> last_ids;
      CHECK(
          std::ranges::all_of(stored, [&](auto& one) { return one.publish_id == ++last_ids[one.session]; }));
    }
  }
}

TEST_CASE("when many principals flood, the core's limit holds and they are served in rotation") {
  constexpr int kPrincipals = 16;
  Rig rig;
  auto& stored = rig.cores[0].publishes;
  connect_as(rig, 100).send(stored_burst(1));  // So not even the first has the core to itself.
  const std::string burst = stored_burst(4096);
  for (int id = 1; id <= kPrincipals; ++id) connect_as(rig, id).send(burst);
  rig.cores[0].turn();
  rig.cores[0].answer_all();
  // Each principal may always have one on its way.
  CHECK(stored.size() <= PublishQueue::kCoreLimit.messages + kPrincipals);

  stored.clear();
  rig.cores[0].turn();
  rig.cores[0].answer_all();
  std::map<messages::SessionId, size_t> counts;
  for (const messages::QueuedPublish& each : stored) ++counts[each.session];
  REQUIRE(counts.size() == kPrincipals);
  for (const auto& [session, count] : counts) CHECK(count >= stored.size() / kPrincipals / 2);
}

TEST_CASE("a principal parks only its part of the memory, and its connections then wait") {
  constexpr size_t kBudgetBytes = 64 * kMiB;
  Rig rig(1, kBudgetBytes);
  connect_as(rig, 1).send(publish("news/a", "x", 1));
  const std::string payload(32 * kKiB, 'x');
  for (int i = 0; i < 16; ++i) {
    Client& client = connect_as(rig, 2);
    for (uint64_t id = 1; client.session.wants_input(); ++id) client.send(publish("news/a", payload, id));
  }
  rig.cores[0].turn();
  CHECK(rig.cores[0].parts.memory.used_bytes() < kBudgetBytes / 4);
}

TEST_CASE("a rate limit covers all of a principal's connections and cores, and loses nothing") {
  constexpr uint64_t kEach = 200;
  Rig rig(2);
  const auto allowance = allowance_of({.messages_per_second = 10});
  const std::vector<Client*> clients = {&connect_as(rig, 1, 0, allowance), &connect_as(rig, 1, 0, allowance),
                                        &connect_as(rig, 1, 1, allowance)};
  const auto taken = [&] { return rig.cores[0].publishes.size() + rig.cores[1].publishes.size(); };
  for (Client* client : clients) client->send(stored_burst(kEach));
  Client& bystander = connect_as(rig, 2);
  bystander.send(publish("news/a", "x") + frame(FrameType::ping));
  rig.settle();
  CHECK(taken() == 10);
  CHECK(bystander.frames.size() == 1);

  pass_time(rig, 20s, 20ms);
  CHECK(taken() >= 208);
  CHECK(taken() <= 212);
  for (const Client* client : clients) CHECK(count_of(*client, FrameType::puback) >= 45);

  // All this while the client has not been heard, and the keepalive is 30 s.
  pass_time(rig, 30s, 100ms);
  CHECK(clients[1]->session.is_open());
  CHECK(count_of(*clients[1], FrameType::paused) >= 2);
  pass_time(rig, 10s, 100ms);
  for (const Client* client : clients) CHECK(count_of(*client, FrameType::puback) == kEach);
}

TEST_CASE("a frame larger than the burst passes, and is paid off afterwards") {
  Rig rig;
  Client& client = connect_as(rig, 1, 0, allowance_of({.bytes_per_second = 1000}));
  const std::string large = publish("news/a", std::string(10'000, 'x'));
  client.send(large.substr(0, 50));
  client.send(large.substr(50) + publish("news/a", "x"));
  const messages::Counters& counters = rig.cores[0].parts.counters;
  pass_time(rig, 8900ms, 100ms);
  CHECK(counters.messages_in == 1);
  pass_time(rig, 200ms, 100ms);
  CHECK(counters.messages_in == 2);
  CHECK(counters.throttles == 1);
}

TEST_CASE("a throttled session's ack timers pause, and a limit that is lifted is noticed within a second") {
  Rig rig;
  const auto allowance = allowance_of({.messages_per_second = 0.001});
  Client& client = connect_as(rig, 1, 0, allowance);
  client.send(subscribe(1, "jobs/#") + stored_burst(5));
  rig.settle();
  CHECK(rig.cores[0].publishes.size() == 1);
  CHECK(rig.cores[0].commands_of<messages::ReadingPaused>().back().paused);
  allowance->set_limit({});
  pass_time(rig, 1200ms, 100ms);
  CHECK(rig.cores[0].publishes.size() == 5);
  CHECK_FALSE(rig.cores[0].commands_of<messages::ReadingPaused>().back().paused);
}

TEST_CASE("a session has a tenant only while it publishes, and resting earns no fresh burst") {
  Rig rig;
  Client& client = connect_as(rig, 1, 0, allowance_of({.messages_per_second = 0.001}));
  client.send(frame(FrameType::ping));
  CHECK_FALSE(client.session.can_rest());

  client.send(stored_burst(1));
  client.session.rest();
  CHECK(client.session.can_rest());  // Its publish is unanswered.
  rig.settle();
  client.session.rest();
  CHECK_FALSE(client.session.can_rest());

  client.send(publish("news/a", "x", 2));
  rig.settle();
  client.session.rest();
  CHECK(client.session.can_rest());  // It waits in the tenant's line.
  CHECK(count_of(client, FrameType::puback) == 1);
}

TEST_CASE("a report names the busiest and the throttled since the last") {
  Rig rig;
  for (int id = 1; id <= 12; ++id) connect_as(rig, id).send(stored_burst(id));
  connect_as(rig, 3).send(stored_burst(20));
  connect_as(rig, 13, 0, allowance_of({.messages_per_second = 2})).send(stored_burst(9));
  messages::CoreStats stats;
  rig.cores[0].parts.tenants.report(stats);
  REQUIRE(stats.busiest.size() == messages::kPublishersReported);
  CHECK(stats.busiest[0].client_id == "device-3");
  CHECK(stats.busiest[0].messages == 23);
  CHECK(stats.busiest[0].bytes == 23 * stored_burst(1).size());
  CHECK(stats.busiest[1].client_id == "device-12");
  CHECK(stats.throttled.at(0).client_id == "device-13");
  CHECK(stats.throttled[0].messages == 2);

  rig.cores[0].parts.tenants.report(stats);
  CHECK(stats.busiest.empty());
  CHECK(stats.throttled_principals == 1);
}

}  // namespace
}  // namespace pssp::network::test
