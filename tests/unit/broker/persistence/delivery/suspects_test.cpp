// Only a message that failed alone, or was refused by name, becomes a dead letter.
#include "broker/persistence/store/checksum.h"
#include "unit/broker/persistence/delivery/rig.h"

namespace pssp::test {

using namespace std::chrono_literals;

TEST_CASE_FIXTURE(DeliveryRig, "what a lost member held is retried alone, also after a restart") {
  config::Group group{.name = "g", .max_attempts = 1};
  SUBCASE("round_robin") {}
  SUBCASE("by_topic") {
    group.dispatch = config::Dispatch::by_topic;
    group.max_inflight_per_topic = 8;
  }
  configure(group);
  Client& victim = join();
  publish("jobs/a", 3);
  settle();
  lose(victim);
  publish("jobs/a", 2);
  restart();
  CHECK(dead().empty());

  Client& second = join();
  REQUIRE(second.offsets() == Offsets{1});
  CHECK(second.held[0].attempt == 1);
  acknowledge(second);
  settle();
  REQUIRE(second.offsets() == Offsets{2});
  lose(second);
  REQUIRE(dead() == Offsets{2});
  group_backlog().write_off(2);

  Client& third = join();
  REQUIRE(third.offsets() == Offsets{3});
  acknowledge(third);
  settle();
  CHECK(third.offsets() == Offsets{4, 5});
}

TEST_CASE_FIXTURE(DeliveryRig, "one member makes way for a suspect while the others go on") {
  configure({.name = "g", .max_attempts = 1});
  Client& victim = join();
  Client& first = join();
  Client& second = join();
  publish("jobs/a", 6);
  settle();
  lose(victim);
  publish("jobs/a", 2);
  settle();
  CHECK(first.offsets() == Offsets{2, 5});
  CHECK(second.offsets() == Offsets{3, 6, 7, 8});

  // Whichever is idle first takes the suspects, and then nobody needs to make way.
  for (const store::Offset suspect : {1, 4}) {
    acknowledge_all(second);
    settle();
    CHECK(second.offsets() == Offsets{suspect});
  }
  publish("jobs/a");
  settle();
  CHECK(first.offsets() == Offsets{2, 5, 9});
}

TEST_CASE_FIXTURE(DeliveryRig, "a hung member gets no suspect while another member works") {
  configure({.name = "g", .max_attempts = 1});
  Client& hung = join();
  publish("jobs/a", 2);
  settle();
  pass(20s);
  Client& busy = join();
  publish("jobs/a", 2);
  settle();
  REQUIRE(busy.held.size() == 1);
  pass(10s);
  CHECK(hung.received == 3);
  CHECK(dead().empty());
  acknowledge(busy);
  settle();
  CHECK(busy.offsets() == Offsets{1});
}

TEST_CASE_FIXTURE(DeliveryRig, "a timeout beside other deliveries is charged only when it recurs alone") {
  configure({.name = "g", .max_attempts = 1});
  Client& member = join();
  publish("jobs/a", 3);
  settle();
  acknowledge(member, 1);
  pass(30s);
  CHECK(dead().empty());
  acknowledge(member, 1);
  settle();
  CHECK(member.offsets() == Offsets{1, 1});
  pass(30s);
  CHECK(dead() == Offsets{1});
}

TEST_CASE_FIXTURE(DeliveryRig, "a refusal counts whatever else is out, and is not retried alone") {
  configure({.name = "g", .max_attempts = 2});
  Client& member = join();
  publish("jobs/a", 2);
  settle();
  refuse(member, 1);
  settle();
  REQUIRE(member.offsets() == Offsets{1, 2});
  refuse(member, 1);
  CHECK(dead() == Offsets{2});
}

TEST_CASE_FIXTURE(DeliveryRig, "a limit that is set later spares a message that was charged by a guess") {
  Client& victim = join();
  publish("jobs/a", 2);
  settle();
  lose(victim);
  configure({.name = "g", .max_attempts = 1});
  CHECK(dead().empty());
  CHECK(join().offsets() == Offsets{1});
}

TEST_CASE("progress that was saved without suspicions has no suspect") {
  ByteBuffer blob;
  store::begin_blob(blob);
  // The frontier is 9. One message is unsettled, at offset 4, after two failed attempts. There is no lane.
  for (const uint64_t value : {9, 0, 0, 0, 0, 0, 1, 4, 0, 10, 0, 5, 0}) blob.append_varint(value);
  store::finish_blob(blob, 1);
  const store::Progress progress = store::CursorTable::parse_progress(1, blob.view()).value();
  REQUIRE(progress.unsettled.size() == 1);
  CHECK(progress.unsettled[0].failed_attempts == 2);
  CHECK(progress.unsettled[0].suspicion == store::Suspicion::none);
}

}  // namespace pssp::test
