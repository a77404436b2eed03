// Thousands of cursors and producers, and large payloads, beside a bystander. A turn's work is bounded by its
// budget, so these tests judge in turns: the bystander is answered within a few, however many the rest takes.

#include <doctest/doctest.h>

#include <map>

#include "common/base/log.h"
#include "common/base/overloaded.h"
#include "simulation/broker.h"
#include "simulation/model.h"

namespace pssp::test {
namespace {

using messages::SessionId;

// The simulated disk finishes a request in a turn with a chance of three in four, and a commit may have to
// wait for the one before it and for a new tail's file.
constexpr int kMaxBystanderTurns = 24;

class Fleet {
 public:
  struct Peer {
    uint64_t last_publish_id = 0;
    std::vector<messages::Receipt> receipts;
    std::vector<messages::PublishRefused> refusals;
    std::vector<std::string> payloads;  // Only the first bytes of each.
    uint64_t lost = 0;
    size_t subscribed = 0;
    size_t responses = 0;
    bool acknowledges = true;
  };

  explicit Fleet(const std::function<void(config::Config&)>& configure = [](config::Config&) {}) {
    log::configure(log::Level::error, log::Format::text);
    broker.config->limits.connections_per_principal = broker.config->limits.cursors_per_principal = 4096;
    configure(*broker.config);
    broker.start();
    provision({"publisher", "u", auth::Kind::service, {"#"}});
    provision({"viewer", "u", auth::Kind::service, {}, {"#"}, {{"#", "", true}}});
    bystander_ = log_in("publisher");
  }

  // On disk with the next answer that waits for it.
  void provision(auth::PrincipalSpec spec) {
    const messages::Done done =
        broker.engine().manage({0, "test", messages::Provision{std::move(spec), "hash"}}, broker.now);
    REQUIRE(std::holds_alternative<json::Object>(done.outcome));
    broker.engine().store().database.checkpoint_if_due();
  }

  SessionId log_in(const std::string& client_id, const std::string& producer_id = "") {
    return broker.log_in(client_id, producer_id, [this] { turn(); }).value().session;
  }

  void subscribe(SessionId session, uint32_t id, const std::string& filter,
                 const std::string& worker_id = "w", wire::Position from = {}) {
    auto request = std::make_unique<wire::Subscribe>(wire::Subscribe{id, filter, 1, worker_id});
    request->from = from;
    broker.command(session, messages::Subscribe{std::move(request)});
  }

  void send(SessionId session, std::string_view topic, std::string_view payload) {
    broker.publish(session, ++peers[session].last_publish_id, topic, payload);
  }

  void store(std::string_view topic, std::string_view payload) {
    send(bystander_, topic, payload);
    wait_for_bystander();
  }

  // Runs turns until `is_done`, and returns how many. The bystander publishes all the while.
  int run_until(const std::function<bool()>& is_done) {
    const int before = turns_;
    while (!is_done()) {
      REQUIRE(turns_ - before < 50'000);
      send(bystander_, "bystander", "x");
      REQUIRE(wait_for_bystander() <= kMaxBystanderTurns);
    }
    return turns_ - before;
  }

  // As provision().
  void erase(const std::string& filter) {
    const messages::StorageOperation operation = messages::EraseMessages{filter};
    REQUIRE(std::holds_alternative<json::Object>(
        broker.engine().manage({0, "test", operation}, broker.now).outcome));
  }

  void lose_power() { crash(FaultyDisk::Fault::power_loss); }
  void crash(FaultyDisk::Fault fault) {
    broker.disk.strike(fault);
    broker.kill();
    broker.start();
    bystander_ = log_in("publisher");
  }

  // Subscribers acknowledge everything at once, unless they are told not to.
  void turn() {
    if (each_turn) each_turn();
    ++turns_;
    broker.pass(std::chrono::milliseconds(1));
    broker.turn();
    for (const messages::EventBatch& batch : broker.take_events()) {
      for (const messages::Event& event : batch.events) read(batch, event);
    }
  }

  SimulatedBroker broker{1,
                         {.reserve_bytes = kMiB,
                          .wal_bytes = 2 * kMiB,
                          .row_cache_bytes = 2 * kMiB,
                          .min_file_bytes = 2 * kMiB,
                          .max_file_bytes = 2 * kMiB}};
  std::map<SessionId, Peer> peers;
  std::function<void()> each_turn;

 private:
  int wait_for_bystander() {
    const Peer& peer = peers[bystander_];
    const int before = turns_;
    while (peer.receipts.size() < peer.last_publish_id) {
      REQUIRE(turns_ - before < 50'000);
      turn();
    }
    return turns_ - before;
  }

  void read(const messages::EventBatch& batch, const messages::Event& event) {
    Peer& peer = peers[event.session];
    std::visit(Overloaded{
                   [&](const messages::PublishesStored& stored) {
                     peer.receipts.insert(peer.receipts.end(), batch.receipts.begin() + stored.first,
                                          batch.receipts.begin() + stored.first + stored.count);
                   },
                   [&](const messages::PublishRefused& refused) { peer.refusals.push_back(refused); },
                   [&](const messages::Deliveries& run) {
                     for (const messages::Delivery& delivery :
                          std::span(batch.deliveries).subspan(run.first, run.count)) {
                       peer.payloads.emplace_back(
                           wire::parse_content(delivery.content, false).value().payload.substr(0, 16));
                     }
                     if (peer.acknowledges)
                       broker.command(event.session,
                                      messages::Ack{run.subscription_id, run.count,
                                                    batch.deliveries[run.first].stamp.delivery_id});
                     broker.command(event.session, messages::Credit{run.cost_bytes});
                   },
                   [&](const messages::Gap& gap) { peer.lost += gap.messages; },
                   [&](const messages::Subscribed&) { ++peer.subscribed; },
                   [&](const messages::Response&) { ++peer.responses; },
                   [](const auto&) {},
               },
               event.what);
  }

  SessionId bystander_ = 0;
  int turns_ = 0;
};

}  // namespace

TEST_CASE("thousands of offline cursors keep their commands through retention and a power loss") {
  constexpr uint32_t kDevices = 2000;
  constexpr int kCommands = 3;
  Fleet fleet([](config::Config& config) { config.retention.max_bytes = 16 * kMiB; });
  SessionId viewer = fleet.log_in("viewer");
  const auto subscribe_all = [&] {
    for (uint32_t device = 0; device < kDevices; ++device) {
      fleet.subscribe(viewer, 2 * device + 1, concat("own/", device));
      fleet.subscribe(viewer, 2 * device + 2, "all", concat("w", device));
    }
    CHECK(fleet.run_until([&] { return fleet.peers[viewer].subscribed == 2 * kDevices; }) >
          kMaxBystanderTurns);
  };
  subscribe_all();
  fleet.broker.command(viewer, messages::SessionEnded{0, true, "test"});

  const SessionId sender = fleet.log_in("publisher");
  fleet.store("all", std::string(100 * kKiB, 'a'));
  for (int command = 0; command < kCommands; ++command) {
    for (uint32_t device = 0; device < kDevices; ++device)
      fleet.send(sender, concat("own/", device), concat(command));
    fleet.store("audio", std::string(kMiB, 'x'));
  }
  const store::Offset commands_end = fleet.broker.log().end();
  for (int chunk = 0; chunk < 13; ++chunk) fleet.store("audio", std::string(kMiB, 'x'));
  fleet.broker.config->retention.max_bytes = 12 * kMiB;
  fleet.run_until([&] { return fleet.broker.log().bytes() <= 12 * kMiB; });
  REQUIRE(fleet.broker.log().begin() >= commands_end);
  // What 2,000 cursors are owed is kept once.
  CHECK(fleet.broker.log().carried_bytes() < 400 * kKiB);

  fleet.lose_power();
  viewer = fleet.log_in("viewer");
  subscribe_all();
  fleet.run_until([&] { return fleet.peers[viewer].payloads.size() >= kDevices * (kCommands + 1); });
  const std::vector<std::string>& payloads = fleet.peers[viewer].payloads;
  for (const char* payload : {"0", "1", "2", "aaaaaaaaaaaaaaaa"})
    CHECK(std::count(payloads.begin(), payloads.end(), payload) == kDevices);
  CHECK(fleet.peers[viewer].lost == 0);

  // Their room comes back once they are acknowledged.
  fleet.run_until([&] {
    fleet.broker.pass(std::chrono::milliseconds(100));
    return fleet.broker.log().carried_bytes() == 0;
  });
}

TEST_CASE("while backlogs are carried, publishers may run a tenth ahead of retention unless it can refuse") {
  bool evicts = true;
  SUBCASE("evict") {}
  SUBCASE("refuse") {
    evicts = false;
  }
  constexpr uint32_t kDevices = 2000;
  constexpr uint64_t kMaxBytes = 16 * kMiB;
  Fleet fleet([evicts](config::Config& config) {
    config.retention.max_bytes = kMaxBytes;
    config.retention.when_full = evicts ? config::WhenFull::evict : config::WhenFull::refuse;
  });
  const SessionId viewer = fleet.log_in("viewer");
  for (uint32_t device = 0; device < kDevices; ++device)
    fleet.subscribe(viewer, device + 1, concat("own/", device));
  fleet.run_until([&] { return fleet.peers[viewer].subscribed == kDevices; });
  fleet.broker.command(viewer, messages::SessionEnded{0, true, "test"});
  const SessionId sender = fleet.log_in("publisher");

  const store::Log& log = fleet.broker.log();
  uint64_t most_bytes = 0;
  fleet.each_turn = [&] { most_bytes = std::max(most_bytes, log.bytes()); };
  for (int mib = 0; mib < 22; ++mib) {
    for (uint32_t device = 0; mib < 4 && device < kDevices; ++device)
      fleet.send(sender, concat("own/", device), "command");
    for (int chunk = 0; chunk < 2; ++chunk) fleet.store("audio", std::string(512 * kKiB, 'x'));
  }
  REQUIRE(log.carried_bytes() > 0);
  CHECK((most_bytes > kMaxBytes + kMaxBytes / 16) == evicts);
  CHECK(most_bytes < kMaxBytes + kMaxBytes / 9);
}

TEST_CASE("a cursor that keeps going back to a carried message cannot hold retention up") {
  Fleet fleet([](config::Config& config) { config.retention.max_bytes = 4 * kMiB; });
  const SessionId viewer = fleet.log_in("viewer");
  fleet.peers[viewer].acknowledges = false;
  uint32_t subscription = 1;
  fleet.subscribe(viewer, subscription, "quiet");
  fleet.store("other", "x");
  fleet.each_turn = [&] {
    fleet.subscribe(viewer, ++subscription, "quiet", "w", {wire::Position::Kind::earliest});
  };
  const SessionId sender = fleet.log_in("publisher");
  for (int chunk = 0; chunk < 40; ++chunk) {
    fleet.send(sender, "quiet", "command");
    fleet.store("audio", std::string(256 * kKiB, 'x'));
  }
  CHECK(fleet.broker.log().carried_bytes() > 0);
  CHECK(fleet.broker.log().bytes() < 5 * kMiB);
}

TEST_CASE("readers that catch up on large messages get them all, and hold nobody up") {
  constexpr uint32_t kReaders = 128;
  constexpr size_t kMessages = 8;
  Fleet fleet;
  for (size_t i = 0; i < kMessages; ++i) fleet.store("audio", std::string(kMiB, static_cast<char>('a' + i)));
  std::vector<SessionId> readers;
  while (readers.size() < kReaders) readers.push_back(fleet.log_in("viewer"));
  for (const SessionId reader : readers)
    fleet.subscribe(reader, 1, "audio", concat("w", reader), {wire::Position::Kind::earliest});
  fleet.run_until([&] {
    return std::all_of(readers.begin(), readers.end(),
                       [&](SessionId reader) { return fleet.peers[reader].payloads.size() == kMessages; });
  });
  for (const SessionId reader : readers)
    CHECK(std::is_sorted(fleet.peers[reader].payloads.begin(), fleet.peers[reader].payloads.end()));
  // They share what is read.
  CHECK(fleet.broker.engine().store().rows.bytes_read() < kReaders * kMessages * kMiB / 8);
}

TEST_CASE("every producer on one credential has its mark after a power loss") {
  constexpr int kProducers = 1100;
  Fleet fleet;
  std::vector<SessionId> producers;
  while (producers.size() < kProducers)
    producers.push_back(fleet.log_in("publisher", concat("p", producers.size())));
  for (const SessionId producer : producers) fleet.send(producer, "audio", "once");
  for (int chunk = 0; chunk < 5; ++chunk) fleet.store("audio", std::string(kMiB, 'x'));
  fleet.lose_power();
  // Long enough for the marks of those who have not come back to be moved to the table.
  fleet.broker.pass(std::chrono::minutes(2));
  fleet.store("audio", "x");
  for (int number = 0; number < kProducers; ++number) {
    const SessionId producer = fleet.log_in("publisher", concat("p", number));
    fleet.send(producer, "audio", "once");
    producers[number] = producer;
  }
  fleet.run_until([&] { return !fleet.peers[producers.back()].receipts.empty(); });
  for (const SessionId producer : producers) CHECK(fleet.peers[producer].receipts.at(0).sequence == 0);
}

TEST_CASE("a storm of requests shares its syncs, and holds nobody up") {
  constexpr size_t kLeases = 600;
  Fleet fleet([](config::Config& config) { config.push.enabled = true; });
  fleet.provision({"app", "u", auth::Kind::device, {}, {"inbox"}, {{"inbox", ""}}});
  const SessionId app = fleet.log_in("app");
  for (size_t generation = 1; generation <= kLeases; ++generation) {
    const json::Object body{{"id", generation},
                            {"op", "revokePushLease"},
                            {"installationId", "00000000-0000-4000-8000-000000000000"},
                            {"generation", generation}};
    fleet.broker.command(app, messages::Request{std::make_unique<wire::Request>(
                                  wire::Request{static_cast<int64_t>(generation), body})});
  }
  const uint64_t commits_before = fleet.broker.engine().store().committer.commits();
  const uint64_t syncs_before = fleet.broker.disk.database_syncs();
  fleet.run_until([&] { return fleet.peers[app].responses == kLeases; });
  CHECK(fleet.broker.engine().store().committer.commits() - commits_before >= kLeases);
  CHECK(fleet.broker.disk.database_syncs() - syncs_before < kLeases / 4);
}

TEST_CASE("while the disk stands still, deliveries and acknowledgements go on") {
  Fleet fleet;
  const SessionId viewer = fleet.log_in("viewer");
  const SessionId publisher = fleet.log_in("publisher");
  for (int i = 0; i < 1000; ++i) fleet.send(publisher, "news", "stored");
  fleet.store("other", "x");
  fleet.subscribe(viewer, 1, "news", "w", {wire::Position::Kind::earliest});
  while (fleet.peers[viewer].subscribed == 0) fleet.turn();
  REQUIRE(fleet.peers[viewer].payloads.size() < 1000);

  fleet.broker.disk.set_stalled(true);
  fleet.send(publisher, "news", "waits");
  for (int i = 0; i < 20; ++i) fleet.turn();
  CHECK(fleet.peers[viewer].payloads.size() == 1000);
  CHECK(fleet.peers[publisher].receipts.size() == 1000);
}

TEST_CASE("a core that is backed up holds up no other core's publishes") {
  Fleet fleet;
  SessionId publisher = 0;
  do publisher = fleet.log_in("publisher");
  while (publisher % SimulatedBroker::kCores != 0);
  fleet.broker.back_up(1);
  fleet.send(publisher, "news", "x");
  const store::Offset end = fleet.broker.log().end();
  for (int i = 0; i < kMaxBystanderTurns; ++i) fleet.broker.turn();
  CHECK(fleet.broker.log().end() == end + 1);
}

TEST_CASE("once retention has removed a message, no file has its bytes") {
  Fleet fleet([](config::Config& config) { config.retention.max_age = std::chrono::seconds(60); });
  const auto idle_for = [&](int seconds) {
    for (int i = 0; i < 10 * seconds; ++i) {
      fleet.broker.pass(std::chrono::milliseconds(100));
      fleet.turn();
    }
  };
  // Light commits, so that their files are packed and then reused.
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 20; ++i) fleet.store("audio", "what was said");
    idle_for(10);
  }
  REQUIRE(fleet.broker.disk.contains("what was said"));
  idle_for(70);
  CHECK(fleet.broker.log().bytes() == 0);
  CHECK_FALSE(fleet.broker.disk.contains("what was said"));
}

TEST_CASE("commits of one small message each leave neither their padding nor more and more files") {
  constexpr size_t kCommits = 10'000;
  Fleet fleet;
  for (size_t i = 0; i < kCommits; ++i) fleet.store("status", "ok");
  fleet.run_until([&] { return fleet.broker.engine().store().compactor.is_idle(); });

  const store::Disk::Listing listing = fleet.broker.disk.list().value();
  uint64_t bytes = 0;
  for (const auto& [file, size] : listing.files) bytes += size;
  CHECK(bytes < kCommits * store::kBlockBytes / 3);
  // Three for tails, the workspace, and one that is being freed.
  CHECK(listing.files.size() <= fleet.broker.log().segments().size() + 5);
}

TEST_CASE("an offline cursor's gap is on disk by the time that an erasure has left the index") {
  Fleet fleet;
  fleet.provision({"app", "u", auth::Kind::device, {}, {"inbox"}, {{"inbox", ""}}});
  for (int i = 0; i < 3; ++i) fleet.store("inbox", "secret");
  fleet.erase("inbox");
  fleet.run_until([&] { return fleet.broker.log().removals() > 0; });
  fleet.broker.engine().store().wait_until_idle();
  fleet.lose_power();

  const SessionId app = fleet.log_in("app");
  fleet.subscribe(app, 1, "inbox");
  fleet.store("inbox", "later");
  fleet.run_until([&] { return !fleet.peers[app].payloads.empty(); });
  CHECK(fleet.peers[app].payloads == std::vector<std::string>{"later"});
  CHECK(fleet.peers[app].lost == 3);
}

TEST_CASE("an erasure spares the message that gets the offset of a commit which a crash took") {
  Fleet fleet;
  // The simulated disk decides by chance whether a write that was in flight survives.
  for (bool was_taken = false; !was_taken;) {
    const SessionId publisher = fleet.log_in("publisher");
    fleet.store("other", "x");
    const store::Offset end = fleet.broker.log().end();
    fleet.broker.disk.set_stalled(true);
    fleet.send(publisher, "inbox", "secret");
    fleet.turn();
    REQUIRE(fleet.broker.engine().store().writer.is_writing());
    fleet.erase("inbox");
    fleet.broker.disk.set_stalled(false);
    fleet.crash(FaultyDisk::Fault::process_kill);
    was_taken = fleet.broker.log().end() == end;
  }
  fleet.store("inbox", "later");
  const SessionId viewer = fleet.log_in("viewer");
  fleet.subscribe(viewer, 1, "inbox", "w", {wire::Position::Kind::earliest});
  fleet.store("inbox", "last");
  fleet.run_until([&] { return !fleet.peers[viewer].payloads.empty(); });
  CHECK(fleet.peers[viewer].payloads.front() == "later");
}

TEST_CASE("after a crash, everybody who was online is reported offline, a bounded number in each commit") {
  constexpr size_t kOnline = 70'000;  // More than may wait before changes cancel out.
  Fleet fleet;
  store::Store& store = fleet.broker.engine().store();
  REQUIRE(store.committer.commit([&](store::Transaction& /*transaction*/) {
    store.database.run(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        "INSERT INTO principals (client_id, username, kind, password_hash, created_ms) "
        "SELECT 'd' || i, 'u', 'device', 'hash', 0 FROM n",
        kOnline);
    store.database.run("INSERT INTO online SELECT client_id FROM principals WHERE kind = 'device'");
  }));
  store.wait_until_idle();
  fleet.lose_power();
  fleet.run_until([&] {
    return fleet.broker.log().topics().size() > kOnline && fleet.broker.engine().store().notes.is_done();
  });
  CHECK(fleet.broker.engine().store().database.integer("SELECT count(*) FROM online") < 1000);
  CHECK(fleet.broker.engine().stats().commits > kOnline / 1000);
}

TEST_CASE("a commit that finds no room gives its numbers back") {
  Fleet fleet;
  const SessionId publisher = fleet.log_in("publisher");
  fleet.store("a", "x");
  for (int i = 0; i < kMaxBystanderTurns; ++i) fleet.turn();
  fleet.broker.disk.set_stalled(true);
  fleet.send(publisher, "a", "x");
  fleet.send(publisher, "b", "x");
  fleet.turn();
  fleet.broker.disk.plan(FaultyDisk::Fault::no_space, fleet.broker.disk.operations() + 1);
  while (fleet.broker.engine().store().writer.is_writing()) fleet.broker.disk.wait();
  fleet.broker.disk.set_stalled(false);
  fleet.turn();
  REQUIRE(fleet.peers[publisher].refusals.size() == 1);
  CHECK_FALSE(fleet.broker.log().topics().find("b"));

  fleet.broker.publish(publisher, 1, "a", "x");
  while (fleet.peers[publisher].receipts.empty()) fleet.turn();
  CHECK(fleet.peers[publisher].receipts.at(0).sequence == 2);
  CHECK(fleet.broker.log().end() == 3);
}

}  // namespace pssp::test
