#include <random>

#include "unit/broker/network/rig.h"

namespace pssp::network::test {
namespace {

using Counts = std::pair<uint64_t, uint64_t>;

void flood(Rig& rig, Client& publisher, std::string_view topic, int messages) {
  const std::string message = publish(topic, std::string(256 * kKiB, 'x'));
  while (messages-- > 0) {
    publisher.send(message);
    rig.settle();
  }
}

TEST_CASE("SUBACK waits until every core routes to the subscription") {
  Rig rig(3);
  Client& client = rig.connect(0);
  client.send(subscribe(1, "news/#"));
  for (int round = 0; round < 3; ++round) {
    rig.cores[0].answer_all();
    rig.cores[0].turn();
    rig.cores[1].turn();
  }
  CHECK(client.frames.empty());
  rig.cores[2].turn();
  rig.cores[0].turn();
  CHECK(client.frames.size() == 1);
  rig.connect(2).send(publish("news/a", "x"));
  rig.settle();
  CHECK(client.frames.size() == 2);
}

TEST_CASE("a message crosses to a core once, and only if it is wanted there") {
  Rig rig(3);
  const Client& wide = rig.subscriber("news/#", 1);
  const Client& narrow = rig.subscriber("news/+", 1);
  rig.connect(0).send(publish("news/a", "both") + publish("news/a/b", "one") + publish("jobs/a", "none"));
  rig.settle();
  CHECK(wide.frames.size() == 2);
  CHECK(narrow.frames.size() == 1);
  CHECK(rig.cores[0].parts.counters.forwarded == 2);
}

TEST_CASE("each subscriber gets a burst under its own ID, in order across topics, groups and replies") {
  Rig rig;
  Client& both = rig.subscriber("news/+");
  both.send(subscribe(2, "jobs/#"));
  Client& wide = rig.connect();
  wide.send(subscribe(7, "news/#"));
  rig.settle();
  both.frames.clear();
  wide.frames.clear();

  both.send(publish("news/a", "1") + publish("news/b", "2") + publish("jobs/a", "3") +
            publish("news/a/b", "4") + publish("news/a", "5") + frame(FrameType::ping) +
            publish("news/a", "6"));
  rig.settle();
  const auto seen_by = [](const Client& client) {
    std::string seen;
    for (const Frame& each : client.frames) {
      if (each.type != FrameType::message) {
        seen += "pong ";
      } else {
        seen += std::to_string(load_be<uint32_t>(each.body.data())) + ':' + each.payload() + ' ';
      }
    }
    return seen;
  };
  CHECK(seen_by(both) == "1:1 1:2 2:3 1:5 pong 1:6 ");
  CHECK(seen_by(wide) == "7:1 7:2 7:4 7:5 7:6 ");
}

TEST_CASE("a burst that does not fit fills the room that is left, and the rest is reported") {
  Rig rig;
  Client& slow = rig.subscriber("news/#");
  slow.reads = false;
  const std::string message = publish("news/a", std::string(1000, 'x'));
  std::string burst;
  for (int i = 0; i < 5000; ++i) burst += message;
  rig.connect().send(burst);
  rig.settle();
  CHECK(slow.session.send_queue().backlog_bytes() > SendQueue::kMinLiveBufferBytes - message.size());
  slow.reads = true;
  rig.settle();
  const auto [received, missed] = count_messages(slow.frames);
  CHECK(missed > 0);
  CHECK(received + missed == 5000);
}

TEST_CASE("a permitted topic vouches for no other that later lies in its place") {
  Rig rig;
  Client& publisher = rig.connect();
  publisher.send(publish("news/a", "x") + publish("", "x") + publish("news/a", "x"));
  publisher.send(publish("nope/a", "x") + publish("nope/a", "x"));
  CHECK(rig.cores[0].parts.counters.refused == 3);
}

TEST_CASE("a group shares messages evenly across cores") {
  Rig rig(2);
  const std::vector<Client*> members = {&rig.subscriber("jobs/#", 0), &rig.subscriber("jobs/#", 1),
                                        &rig.subscriber("jobs/#", 1)};
  Client& publisher = rig.connect(0);
  for (int i = 0; i < 30; ++i) publisher.send(publish("jobs/a", "x"));
  rig.settle();
  for (const Client* member : members) CHECK(member->frames.size() == 10);
}

TEST_CASE("a slow subscriber is told exactly what it missed, and delays nobody") {
  Rig rig(2);
  Client& slow = rig.subscriber("news/#", 1);
  const Client& quick = rig.subscriber("news/#", 1);
  slow.reads = false;
  flood(rig, rig.connect(0), "news/a", 20);
  CHECK(count_messages(quick.frames) == Counts(20, 0));
  CHECK(slow.session.send_queue().backlog_bytes() < SendQueue::kMinLiveBufferBytes + (256 * kKiB));
  slow.reads = true;
  rig.settle();
  CHECK(count_messages(slow.frames) == Counts(16, 4));
  CHECK(rig.cores[1].parts.counters.dropped == 4);
}

TEST_CASE("a group passes over a member that has no room, on any core") {
  for (const size_t core : {0, 1}) {
    Rig rig(2);
    Client& slow = rig.subscriber("jobs/#", core);
    const Client& quick = rig.subscriber("jobs/#", 0);
    slow.reads = false;
    flood(rig, rig.connect(0), "jobs/a", 40);
    slow.reads = true;
    rig.settle();
    CHECK(count_messages(slow.frames).first + count_messages(quick.frames).first == 40);
  }
}

TEST_CASE("when memory is tight, only those who lag lose messages") {
  Rig rig(1, 2 * kMiB);
  Client& hoarder = rig.subscriber("news/#");
  const Client& bystander = rig.subscriber("news/#");
  hoarder.reads = false;
  flood(rig, rig.connect(), "news/a", 12);
  CHECK(hoarder.session.held_bytes() < 2 * kMiB);
  CHECK(count_messages(bystander.frames) == Counts(12, 0));
}

TEST_CASE("what is on its way to a member that leaves") {
  Rig rig(2);
  Client& leaving = rig.subscriber("jobs/#", 1);
  const Client& staying = rig.subscriber("jobs/#", 0);
  Client& publisher = rig.connect(0);
  SUBCASE("reaches it before its UNSUBACK") {
    leaving.send(unsubscribe(1));
    rig.cores[1].answer_all();
    rig.cores[1].turn();
    publisher.send(publish("jobs/a", "1") + publish("jobs/a", "2"));
    rig.settle();
    REQUIRE(leaving.frames.size() == 2);
    CHECK(leaving.frames[1].type == FrameType::unsuback);
    CHECK(count_messages(staying.frames) == Counts(1, 0));
  }
  SUBCASE("is reported by another member if its connection has ended") {
    leaving.send(frame(FrameType::disconnect));
    rig.cores[1].turn();
    publisher.send(publish("jobs/a", "1") + publish("jobs/a", "2"));
    rig.settle();
    CHECK(count_messages(staying.frames) == Counts(1, 1));
  }
}

TEST_CASE("a full mesh pipe pauses the publisher that fills it, and loses nothing") {
  Rig rig(2);
  const Client& subscriber = rig.subscriber("news/#", 1);
  Client& publisher = rig.connect(0);
  Client& bystander = rig.connect(0);
  uint64_t sent = 0;
  for (; publisher.session.wants_input(); ++sent) {
    REQUIRE(sent < 100);
    publisher.send(publish("news/a", std::string(MeshPort::kBatchBytes, 'x')));
  }
  bystander.send(publish("jobs/a", "1") + publish("jobs/a", "2"));
  CHECK(bystander.session.wants_input());
  rig.settle();
  CHECK(count_messages(subscriber.frames) == Counts(sent, 0));
}

// Members come and go while cores take their turns in any order. Returns how many were published.
uint64_t churn(Rig& rig, uint32_t seed) {
  std::mt19937 random(seed);
  Client& publisher = rig.connect(random() % 3);
  std::vector<Client*> members;
  uint64_t published = 0;
  for (int step = 0; step < 400; ++step) {
    const size_t core = random() % 3;
    const auto action = random() % 20;
    if (action < 8) {
      publisher.send(publish("jobs/a", std::to_string(++published)));
    } else if (action < 16) {
      rig.cores[core].answer_all();
      rig.cores[core].turn();
    } else if (action < 18) {
      members.push_back(&rig.connect(core));
      members.back()->send(subscribe(1, "jobs/#"));
    } else if (!members.empty()) {
      std::swap(members[random() % members.size()], members.back());
      members.back()->send(action == 18 ? unsubscribe(1) : frame(FrameType::disconnect));
      members.pop_back();
    }
  }
  rig.settle();
  return published;
}

TEST_CASE("while members come and go, each message arrives once and in order, or is reported") {
  for (uint32_t seed = 1; seed <= 25; ++seed) {
    INFO("seed ", seed);
    Rig rig(3);
    rig.subscriber("jobs/#", seed % 3);
    const uint64_t published = churn(rig, seed);
    uint64_t accounted = 0;
    for (ManualCore& core : rig.cores) {
      for (Client& client : core.clients) {
        const auto [received, missed] = count_messages(client.frames);
        accounted += received + missed;
        int last = 0;
        for (const Frame& each : client.frames) {
          if (each.type != FrameType::message) continue;
          REQUIRE(std::stoi(each.payload()) > last);
          last = std::stoi(each.payload());
        }
        client.send(frame(FrameType::disconnect));
      }
    }
    CHECK(accounted == published);
    rig.settle();
    for (const ManualCore& core : rig.cores) CHECK_FALSE(core.parts.router.has_routes());
    CHECK(rig.links.budget().used_bytes() == 0);
  }
}

}  // namespace
}  // namespace pssp::network::test
