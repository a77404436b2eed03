#include <random>

#include "broker/network/event_reader.h"
#include "unit/broker/network/rig.h"

// No turn does more than its budget, however many subscriptions a message has.
namespace pssp::network::test {
namespace {

constexpr size_t kBurst = 4096;

std::string numbered_burst(std::string_view topic, size_t first) {
  std::string burst;
  for (size_t i = 0; i < kBurst; ++i) burst += publish(topic, std::to_string(first + i));
  return burst;
}

TEST_CASE("a burst to many subscriptions takes as many turns as it needs, and no bystander waits for it") {
  for (const size_t publishing_core : {0, 1}) {
    for (const size_t count : {50, 500}) {
      INFO(count, " subscriptions, published on core ", publishing_core);
      Rig rig(2);
      const messages::Counters& counters = rig.cores[0].parts.counters;
      Client& crowd = rig.connect();
      crowd.keeps_frames = false;
      for (uint32_t id = 1; id <= count; ++id) crowd.send(subscribe(id, "news/+"));
      const Client& worker = rig.subscriber("jobs/#");
      Client& bystander = rig.connect();
      rig.settle();

      const std::string burst = numbered_burst("news/a", 1000);
      const uint64_t most_in_a_turn = WorkBudget::kOverdrawnBytes / (burst.size() / kBurst);
      rig.connect(publishing_core).send(burst);
      for (size_t turns = 1; counters.messages_out < (kBurst * count) + worker.frames.size(); ++turns) {
        REQUIRE(turns < 1000);
        const uint64_t before = counters.messages_out;
        bystander.send(publish("jobs/a", "x"));
        rig.cores[1].turn();
        rig.cores[0].turn();
        REQUIRE(counters.messages_out - before <= most_in_a_turn);
        REQUIRE(before <= turns * most_in_a_turn);
        REQUIRE(worker.frames.size() == turns);
      }
      CHECK(counters.dropped == 0);
    }
  }
}

TEST_CASE("while subscriptions come and go, those that stay get each fan-out once and in order") {
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test repeats exactly.
  Rig rig;
  std::vector<Client*> staying = rig.subscribers(60, "news/#");
  Client& publisher = rig.connect();
  // The last message is small enough to be routed at once, if it did not have to keep its place.
  const std::string large(60 * kKiB, '1');
  publisher.send(publish("news/a", large) + publish("news/a", large) + publish("news/a", "2" + large) +
                 publish("news/b", "3"));
  CHECK(rig.cores[0].parts.router.has_fan_outs());
  for (int turns = 0; turns < 20; ++turns) {
    std::swap(staying[random() % staying.size()], staying.back());
    staying.back()->send(frame(FrameType::disconnect));
    staying.pop_back();
    rig.connect().send(subscribe(1, "news/#"));
    rig.cores[0].answer_all();
    rig.cores[0].turn();
  }
  for (const Client* client : staying) {
    std::string firsts;
    for (const Frame& each : client->frames) firsts += each.payload().front();
    CHECK(firsts == "1123");
  }
}

TEST_CASE("a route whose last subscription leaves during a fan-out is removed after it") {
  Rig rig;
  const std::vector<Client*> clients = rig.subscribers(20, "news/#");
  rig.connect().send(publish("news/a", std::string(kMiB, 'x')));
  rig.cores[0].turn();
  REQUIRE(rig.cores[0].parts.router.has_fan_outs());
  for (Client* client : clients) client->send(frame(FrameType::disconnect));
  rig.settle();
  CHECK_FALSE(rig.cores[0].parts.router.has_routes());
  CHECK(rig.links.budget().used_bytes() == 0);
}

TEST_CASE("only the first of a line is tried, however many wait") {
  struct Stuck final : Waiter {
    bool resume(Instant /*now*/) override {
      ++tries;
      return false;
    }
    io::Line<Waiter>::Place place;
    int tries = 0;
  };
  WaitingRoom room;
  WorkBudget work;
  std::deque<Stuck> waiters(1000);
  for (Stuck& each : waiters) each.place.join(*room.line_for(Obstacle::mesh), each);
  room.serve(work, {});
  CHECK(waiters.front().tries == 1);
  CHECK(std::ranges::count(waiters, 0, &Stuck::tries) == 999);
}

TEST_CASE("answers overtake a flood of deliveries, and no event overtakes an earlier answer") {
  constexpr size_t kFlood = 20'000;
  constexpr size_t kEachStage = WorkBudget::kStageBytes / WorkBudget::kVisitCost;
  io::Doorbell doorbell;
  messages::CoreLink link(doorbell, doorbell);
  WorkBudget work;
  EventReader answers(link.answers, work);
  EventReader events(link.events, work, &answers);
  const auto batch_for = [](messages::SessionId session, size_t count) {
    messages::EventBatch batch;
    while (count-- > 0) batch.events.push_back({session, messages::Released{}});
    return batch;
  };
  std::vector<messages::SessionId> handled;
  const auto turn = [&] {
    bool remains = false;
    for (EventReader* reader : {&answers, &events}) {
      work.begin_stage();
      remains |= reader->read([&](const messages::Event& event, auto&) { handled.push_back(event.session); });
    }
    return remains;
  };

  link.events.send(batch_for(1, kFlood));
  turn();
  link.answers.send(batch_for(2, 1));
  turn();
  CHECK(handled.size() == (2 * kEachStage) + 1);
  CHECK(handled.at(kEachStage) == 2);

  link.answers.send(batch_for(3, 2 * kFlood));
  link.events.send(batch_for(4, 1));
  while (turn()) {
  }
  CHECK(handled.size() == (3 * kFlood) + 2);
  CHECK(handled.back() == 4);
}

}  // namespace
}  // namespace pssp::network::test
