// Fairness and cost with many cursors, members and subscriptions, judged by counts of turns and deliveries.
#include "unit/broker/persistence/delivery/rig.h"

namespace pssp::test {

using namespace std::chrono_literals;

TEST_CASE_FIXTURE(DeliveryRig, "a burst to many cursors is kept once, and does not delay a bystander") {
  constexpr size_t kCursors = 2000;
  constexpr size_t kBurst = 8192;
  for (size_t i = 0; i < kCursors; ++i) subscribe(connect(), "news", {.window = 256});
  Client& bystander = subscribe(connect(), "quiet", {});
  settle();
  bool was_backed_up = false;
  SUBCASE("on a core that keeps up") {}
  SUBCASE("on a core that was backed up") {
    was_backed_up = true;
    back_up(0);
  }

  const uint64_t examined = store.log.postings_examined();
  publish("news", kBurst);
  CHECK(turn() <= kTurnOperations * 17 / 16);
  if (was_backed_up) settle();
  publish("quiet");
  if (was_backed_up) {
    settle();
    stalled_cores.clear();
    turn();
  }
  turn();
  CHECK(bystander.received == 1);
  CHECK(clients.front().received > 0);
  CHECK(store.log.postings_examined() == examined);
}

TEST_CASE_FIXTURE(DeliveryRig, "a cursor that keeps up does not wait for those that are catching up") {
  constexpr size_t kCursors = 1000;
  publish("old", 2000);
  Client& bystander = subscribe(connect(), "quiet", {});
  Client& worker = join();
  // Each has a filter of its own.
  for (size_t i = 0; i < kCursors; ++i) {
    std::vector<std::string> topics(i == 0 ? 0 : 40, concat("inbox/", i));
    if (i % 100 == 1) publish(topics);
    subscribe(connect(), i % 100 == 1 ? topics.front() : "old", {.window = 2000, .from_start = true});
  }
  for (size_t round = 1; round <= 5; ++round) {
    publish("quiet");
    publish("jobs/a", 20);
    acknowledge_all(worker);
    CHECK(turn() > kTurnOperations / 4);
    CHECK(bystander.received == round);
    CHECK(worker.held.size() == 16);
  }
}

TEST_CASE_FIXTURE(DeliveryRig, "a cursor stays with its crowd unless it lags far behind") {
  constexpr size_t kCrowd = 100;
  bool is_far_behind = false;
  SUBCASE("by a few messages") {}
  SUBCASE("by many") {
    is_far_behind = true;
  }
  for (size_t i = 0; i < kCrowd; ++i) subscribe(connect(), "news", {.window = 1});
  settle();
  publish("news", is_far_behind ? 1000 : 10);
  settle();
  for (int i = 0; i < 100; ++i) {
    publish(concat("inbox/", i), 300);
    subscribe(connect(), concat("inbox/", i), {.window = 300, .from_start = true});
  }

  for (size_t i = 0; i < kCrowd; ++i) acknowledge(clients[i]);
  turn();
  CHECK(clients[kCrowd - 1].received == (is_far_behind ? 1 : 2));
}

TEST_CASE_FIXTURE(DeliveryRig, "one cursor does not take a whole turn, unless it is alone") {
  publish("old", 20'000);
  const Wish wish{.window = 20'000, .from_start = true};
  Client& first = subscribe(connect(), "old", wish);
  CHECK(turn() > kTurnOperations * 3 / 4);
  const size_t head_start = first.received;
  Client& second = subscribe(connect(), "old", wish);
  turn();
  CHECK(second.received > kTurnOperations / 4);
  CHECK(first.received - head_start > kTurnOperations / 4);
}

TEST_CASE_FIXTURE(DeliveryRig, "a turn reads few large messages, but shares one among any number") {
  constexpr size_t kCursors = 128;
  for (size_t i = 0; i < 12; ++i) publish(concat("large/", i), 1, kMiB);
  for (size_t i = 0; i < kCursors; ++i) subscribe(connect(), concat("large/", i % 12), {.from_start = true});
  for (size_t delivered = 0; delivered < kCursors;) {
    const uint64_t read_before = store.rows.bytes_read();
    const size_t count = turn();
    REQUIRE(count + (store.rows.bytes_read() - read_before) > 0);
    REQUIRE(store.rows.bytes_read() - read_before <= 3 * kMiB);
    delivered += count;
  }

  for (size_t i = 0; i < kCursors; ++i) subscribe(connect(), "fresh", {});
  settle();
  publish("fresh", 1, kMiB);
  CHECK(turn() == kCursors);
}

TEST_CASE_FIXTURE(DeliveryRig, "a turn gives QoS 0 subscriptions no more bytes than its budget") {
  for (int i = 0; i < 20; ++i) subscribe(connect(), "large", {.qos = 0});
  settle();
  publish("large", 1, kMiB);
  CHECK(turn() == 2);
  settle();
  for (const Client& client : clients) CHECK(client.received == 1);
}

TEST_CASE_FIXTURE(DeliveryRig, "a core that is backed up holds up only its own sessions") {
  Client& stalled = subscribe(connect(1), "jobs/+", {});
  Client& live = subscribe(connect(1), "jobs/+", {.qos = 0});
  Client& stalled_member = subscribe(connect(1), "jobs/+", {.group = "g"});
  Client& other = subscribe(connect(0), "jobs/+", {});
  Client& other_member = join(2);
  back_up(1);
  publish("jobs/a", 3);
  CHECK(settle() == 1);
  CHECK(other.received == 3);
  CHECK(other_member.received == 2);
  CHECK(stats.delivered == 5);

  stalled_cores.clear();
  settle();
  CHECK(stalled.received == 3);
  CHECK(live.received == 3);
  CHECK(stalled_member.offsets() == Offsets{3});
}

TEST_CASE_FIXTURE(DeliveryRig, "credit wakes only as many of a session's subscriptions as it can pay for") {
  constexpr size_t kSubscriptions = 4096;
  Client& client = connect();
  for (size_t i = 0; i < kSubscriptions; ++i) {
    wire::Subscribe request{static_cast<uint32_t>(i + 1), "large", 1, concat("worker", i)};
    store::Budget unlimited = store::Budget::unlimited();
    exchange->subscribe(client, request, now, unlimited);
    store.database.checkpoint_if_due();
  }
  settle();
  publish("large", 1, kMiB);
  settle();
  for (size_t expected = 2; expected < kSubscriptions; expected += 2) {
    REQUIRE(client.received == expected);
    return_credit(client);
    REQUIRE(settle() == 1);
  }
  CHECK(client.received == kSubscriptions);
}

TEST_CASE_FIXTURE(DeliveryRig, "while memory is tight a session has one delivery unsent, and never stalls") {
  Client& client = subscribe(connect(), "news", {.window = 100});
  publish("news", 3);
  settle();
  return_credit(client);
  REQUIRE(client.unsent_bytes > 0);  // The core keeps that back.

  dispatcher->set_memory_tight(true);
  publish("news", 10);
  for (size_t expected = 4; expected < 8; ++expected) {
    settle();
    REQUIRE(client.received == expected);
    return_credit(client);
  }
  settle();
  dispatcher->set_memory_tight(false);
  return_credit(client);
  settle();
  CHECK(client.received == 13);
}

TEST_CASE_FIXTURE(DeliveryRig, "a large group rotates, times out and leaves in turns that follow its size") {
  constexpr size_t kMembers = 10'000;
  for (size_t i = 0; i < kMembers; ++i) subscribe(connect(), "jobs/+", {.group = "g", .window = 1});
  settle();
  publish("jobs/a", kMembers + 100);
  CHECK(settle() <= 3);
  CHECK(std::all_of(clients.begin(), clients.end(), [](const Client& c) { return c.received == 1; }));

  Client& quick = clients[kMembers / 2];
  for (int i = 0; i < 100; ++i) {
    acknowledge(quick);
    REQUIRE(turn() == 1);
  }
  acknowledge(quick);

  now.steady += 30s;
  turn();
  CHECK(stats.redelivered < kMembers / 2);
  CHECK(settle() < 10);
  CHECK(stats.redelivered == kMembers - 1);
  for (Client& client : clients) lose(client);
  CHECK(join(kMembers).received == kMembers - 1);
}

TEST_CASE_FIXTURE(DeliveryRig, "a member without room for a large message still gets a small one") {
  Client& cramped = subscribe(connect(), "jobs/+", {.group = "g", .window_bytes = 100});
  Client& roomy = join(2);
  publish("jobs/a", 3, 60);
  publish("jobs/a", 1, 10);
  settle();
  CHECK(cramped.offsets() == Offsets{1, 4});
  CHECK(roomy.offsets() == Offsets{2, 3});
}

TEST_CASE_FIXTURE(DeliveryRig, "filters that come and go get exactly their messages") {
  std::vector<std::string> topics{"device"};
  for (int i = 0; i < 100; ++i) topics.push_back(concat("device/", i, "/state"));
  Client& steady = subscribe(connect(), "#", {.window = 60'000});
  settle();
  const std::map<std::string, size_t> matches{{"device/7/state", 1},   {"device/7/#", 1},
                                              {"device/7/state/#", 1}, {"device/+/state", 100},
                                              {"device/#", 101},       {"+", 1}};
  for (const auto& [filter, count] : matches) {
    publish(topics);
    Client& client = subscribe(connect(), filter, {.window = 1000});
    settle();
    publish(topics);
    settle();
    CHECK(client.received == count);
    lose(client);
  }
  CHECK(steady.received == 2 * matches.size() * topics.size());
}

TEST_CASE_FIXTURE(DeliveryRig, "a topic that very many filters match reaches them all, in order") {
  for (unsigned wildcards = 0; wildcards < 64; ++wildcards) {
    std::string filter = "t";
    for (unsigned level = 0; level < 6; ++level) filter += (wildcards >> level) % 2 == 1 ? "/+" : "/a";
    subscribe(connect(), filter, {});
  }
  settle();
  publish({"t/b/b/b/b/b/b", "t/a/a/a/a/a/a", "t/b/b/b/b/b/b", "t/a/a/a/a/a/a"});
  settle();
  CHECK(clients.back().offsets() == Offsets{1, 2, 3, 4});
  CHECK(stats.delivered == (64 * 2) + 2);
}

TEST_CASE_FIXTURE(DeliveryRig, "a cursor that falls out of the arrivals goes on from the log") {
  Client& client = subscribe(connect(), "news", {.window = 500});
  settle();
  constexpr size_t kCount = 3 * delivery::Arrivals::kMaxPerReader;
  for (int i = 0; i < 6; ++i) {
    publish("news", kCount / 6);
    settle();
  }
  for (store::Offset expected = 1; expected <= kCount; ++expected) {
    if (client.held.empty()) settle();
    REQUIRE(client.held.at(0).offset == expected);
    acknowledge(client);
  }
}

TEST_CASE_FIXTURE(DeliveryRig, "a SUBSCRIBE that arrives after its grant has gone makes no cursor") {
  publish("jobs/a");
  Client& client = connect();
  client.principal = std::make_shared<auth::PackedPrincipal>(auth::Principal());
  subscribe(client, "jobs/+", {.from_start = true});
  subscribe(client, "jobs/+", {.group = "g"});
  CHECK(client.subscriptions.empty());
  CHECK(cursors->by_id().empty());
}

TEST_CASE_FIXTURE(DeliveryRig, "a pause of the process does not count against an ack timer") {
  Client& member = join();
  publish("jobs/a");
  settle();
  pass(20s);
  dispatcher->allow_for_pause(1h);
  pass(1h + 9s);
  CHECK(member.received == 1);
  CHECK(dispatcher->next_deadline() == now.steady + 1s);
  pass(1s);
  CHECK(member.received == 2);
}

}  // namespace pssp::test
