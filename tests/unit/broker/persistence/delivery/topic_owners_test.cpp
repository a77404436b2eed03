// Groups with max_inflight_per_topic above 1.
#include <random>

#include "unit/broker/persistence/delivery/rig.h"

namespace pssp::test {
namespace {

using namespace std::chrono_literals;

struct SpeechRig : DeliveryRig {
  SpeechRig() { configure(policy); }

  // One message on each of that many topics, so that offset n is of stream (n - 1) % streams.
  void speak(size_t streams, size_t rounds = 1) {
    std::vector<std::string> topics;
    topics.reserve(streams * rounds);
    for (size_t i = 0; i < streams * rounds; ++i) topics.push_back(concat("jobs/", i % streams));
    publish(topics);
    settle();
  }

  static std::set<size_t> streams_at(const Client& member, size_t streams) {
    std::set<size_t> found;
    for (const store::Offset offset : member.offsets()) found.insert((offset - 1) % streams);
    return found;
  }

  config::Group policy{.name = "g", .dispatch = config::Dispatch::by_topic, .max_inflight_per_topic = 4};
};

}  // namespace

TEST_CASE_FIXTURE(SpeechRig, "a topic has up to its limit out, all at one member") {
  Client& first = join();
  Client& second = join();
  speak(2, 6);
  CHECK(first.offsets() == Offsets{1, 3, 5, 7});
  CHECK(second.offsets() == Offsets{2, 4, 6, 8});
  acknowledge(first, 2);
  settle();
  CHECK(first.offsets() == Offsets{1, 3, 7, 9});
}

TEST_CASE_FIXTURE(SpeechRig, "a topic waits for its full owner, and other topics pass it") {
  Client& full = join(2);
  Client& other = join();
  speak(2, 4);
  CHECK(full.offsets() == Offsets{1, 3});
  CHECK(other.offsets() == Offsets{2, 4, 6, 8});
  acknowledge_all(other);
  acknowledge_all(full);
  settle();
  CHECK(full.offsets() == Offsets{5, 7});
  CHECK(other.held.empty());
}

TEST_CASE_FIXTURE(SpeechRig, "nothing newer of a topic goes out before a refused message") {
  Client& member = join();
  speak(1, 6);
  refuse(member, 1, 1000);
  refuse(member, 1);
  acknowledge_all(member);
  settle();
  CHECK(member.held.empty());
  pass(1s);
  CHECK(member.offsets() == Offsets{2, 3, 5, 6});
}

TEST_CASE_FIXTURE(SpeechRig, "a timeout returns the whole topic, in order") {
  Client& slow = join();
  speak(2, 3);
  acknowledge(slow, 1);
  Client& other = join();
  pass(30s);
  CHECK(other.offsets() == Offsets{1, 3, 5});
}

TEST_CASE_FIXTURE(SpeechRig, "a draining member keeps a topic until it has answered") {
  Client& leaving = join();
  speak(2, 2);
  Client& other = join();
  exchange->apply(leaving, messages::Unsubscribe{1, true, false}, now);
  speak(2);
  CHECK(other.held.empty());
  acknowledge(leaving, 2);
  acknowledge(leaving, 0);
  settle();
  CHECK(other.offsets() == Offsets{5});
}

TEST_CASE_FIXTURE(SpeechRig, "a topic is free again once it has been idle for the ack timeout") {
  Client& first = join();
  Client& second = join();
  speak(2);
  acknowledge_all(first);
  acknowledge_all(second);
  pass(29s);
  publish("jobs/1");
  settle();
  CHECK(second.held.size() == 1);
  acknowledge_all(second);
  pass(30s);
  publish("jobs/1");
  settle();
  CHECK(first.held.size() == 1);
}

TEST_CASE_FIXTURE(SpeechRig, "a new member gets its share of running streams, and then they stay") {
  constexpr size_t kStreams = 12;
  join(100);
  join(100);
  speak(kStreams);
  Client& newcomer = join(100);
  std::set<size_t> share;
  for (int round = 0; round < 10; ++round) {
    for (Client& member : clients) acknowledge_all(member);
    speak(kStreams, 3);
    for (const Client& member : clients) CHECK(streams_at(member, kStreams).size() == 4);
    if (round == 0) share = streams_at(newcomer, kStreams);
    CHECK(streams_at(newcomer, kStreams) == share);
  }
}

TEST_CASE_FIXTURE(SpeechRig, "a new member gets its share of streams that always have a delivery out") {
  Client& saturated = join(8);
  speak(4, 100);
  Client& newcomer = join(8);
  for (int i = 0; i < 16; ++i) {
    acknowledge(saturated);
    settle();
  }
  CHECK(streams_at(newcomer, 4).size() == 2);
  CHECK(streams_at(saturated, 4).size() == 2);
}

TEST_CASE_FIXTURE(SpeechRig, "a handover is called off if the owner waits for more before it answers") {
  Client& owner = join();
  speak(2, 10);
  Client& newcomer = join();
  acknowledge(owner);
  settle();
  REQUIRE(owner.held.size() == 7);
  pass(8s);
  CHECK(owner.held.size() == 8);
  CHECK(newcomer.held.empty());
}

TEST_CASE("whatever members do, a topic is at one of them, in order, and all of it arrives") {
  constexpr size_t kStreams = 7;
  constexpr size_t kRounds = 40;
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    SpeechRig rig;
    rig.policy.max_attempts = seed % 2 == 0 ? 0 : 1000;
    rig.configure(rig.policy);
    std::vector<Client*> members{&rig.join(3), &rig.join(20)};
    std::set<store::Offset> done;

    const auto check = [&] {
      std::map<store::Offset, const Client*> out;
      std::map<size_t, std::vector<const Client*>> holders;
      for (const Client* member : members) {
        for (const store::Offset offset : member->offsets()) {
          REQUIRE((out.emplace(offset, member).second && !done.contains(offset)));
          holders[offset % kStreams].push_back(member);
        }
      }
      for (const auto& [stream, at] : holders) {
        REQUIRE(at.size() <= rig.policy.max_inflight_per_topic);
        REQUIRE(std::count(at.begin(), at.end(), at.front()) == std::ssize(at));
      }
      // The newest delivery of each member went out after everything before it in its stream.
      for (Client* member : members) {
        for (; member->received > 0; --member->received) {
          const store::Offset offset = member->held.at(member->held.size() - member->received).offset;
          for (store::Offset before = offset; before > kStreams;) {
            before -= kStreams;
            REQUIRE((done.contains(before) || out.contains(before)));
          }
        }
      }
    };

    for (size_t step = 0, rounds = 0; done.size() < kStreams * kRounds; ++step) {
      REQUIRE(step < 20'000);
      Client*& member = members[random() % members.size()];
      const uint64_t fate = random() % 100;
      if (fate < 10 && rounds < kRounds) {
        rig.speak(kStreams);
        ++rounds;
      } else if (fate == 10) {
        rig.lose(*member);
        member = &rig.join(1 + (random() % 20));
      } else if (fate == 11 && members.size() < 5) {
        members.push_back(&rig.join(1 + (random() % 20)));
      } else if (fate < 20 && !member->held.empty()) {
        rig.refuse(*member, random() % member->held.size(), random() % 20);
      } else if (!member->held.empty()) {
        const size_t index = random() % member->held.size();
        done.insert(member->held[index].offset);
        rig.acknowledge(*member, index);
      }
      rig.pass(1ms);
      check();
    }
  }
}

}  // namespace pssp::test
