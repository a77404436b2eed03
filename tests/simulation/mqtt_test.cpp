#include <doctest/doctest.h>

#include <cstdlib>
#include <ostream>

#include "common/base/log.h"
#include "simulation/model.h"
#include "simulation/mqtt_client.h"

namespace pssp::test {
namespace {

struct MqttScenario {
  uint64_t seed = 0;
  int turns = 300;
  bool has_random_faults = true;
  // A fault at one write or sync, counted from the end of the set-up.
  std::optional<std::pair<FaultyDisk::Fault, uint64_t>> single_fault;
};

// So small that a short run closes many tails, whose notes have to be filed by then.
store::Options mqtt_sizes() {
  store::Options sizes = tiny_sizes();
  sizes.min_file_bytes = 64 * kKiB;
  sizes.max_file_bytes = 64 * kKiB;
  sizes.large_write_bytes = 128;
  return sizes;
}

// Plays MQTT clients against the production persistence::Engine through lost connections, takeovers, stops
// and the disk's faults, and then lets them finish. Retention takes nothing, so nothing may be missing.
class MqttSimulation {
 public:
  MqttSimulation(const MqttScenario& scenario, MqttCoverage& coverage)
      : scenario_(scenario), coverage_(coverage), random_(scenario.seed) {
    const SimulatedMqttClient::World world{broker_, ledger_, coverage_, random_};
    clients_.emplace_back(SimulatedMqttClient::Habits{"a"}, world);
    clients_.emplace_back(SimulatedMqttClient::Habits{"b"}, world);
    clients_.emplace_back(SimulatedMqttClient::Habits{.identifier = "c", .subscription_qos = 1}, world);
    clients_.emplace_back(SimulatedMqttClient::Habits{.identifier = "p", .is_lasting = false}, world);
  }

  // Returns how many writes and syncs there were to plan a fault at.
  uint64_t run() {
    broker_.start();
    const auth::PrincipalSpec fleet{"fleet", "u", auth::Kind::service, {"#"}, {"m/#"}, {{"m/#", ""}}};
    broker_.ask(messages::Manage{0, "test", messages::Provision{fleet, "hash", true}}, [this] { turn(); });
    const uint64_t operations_before = broker_.disk.operations();
    if (const auto& fault = scenario_.single_fault) plan(fault->first, fault->second);
    for (int i = 0; i < scenario_.turns; ++i) {
      if (scenario_.has_random_faults) plan_faults();
      survive([this] { busy_turn(); });
    }
    const uint64_t operations = broker_.disk.operations() - operations_before;
    broker_.disk.cancel_plan();
    broker_.disk.set_full(false);
    drain();
    return operations;
  }

 private:
  using Fault = FaultyDisk::Fault;

  uint64_t below(uint64_t bound) { return random_() % bound; }
  bool one_in(uint64_t odds) { return below(odds) == 0; }

  void plan(Fault fault, uint64_t operations_ahead) {
    broker_.disk.plan(fault, broker_.disk.operations() + operations_ahead);
    ledger_.has_met_full_disk |= fault == Fault::no_space;
  }

  void plan_faults() {
    if (!broker_.disk.has_plan() && one_in(40)) {
      const auto fault = static_cast<Fault>(below(4));
      // Some seeds have no full disk, since that excuses a dropped will.
      if (fault != Fault::no_space || scenario_.seed % 2 == 0) plan(fault, 1 + below(20));
    }
    if (scenario_.seed % 4 == 0 && one_in(30)) {
      broker_.disk.set_full(one_in(2));
      ledger_.has_met_full_disk = true;
    }
  }

  template <typename Action>
  void survive(Action action) {
    try {
      action();
    } catch (const store::StorageError& error) {
      expect(broker_.disk.has_failed(), "storage failed by itself: ", error.what());
      ledger_.discarded_wills.clear();
      restart();
    }
  }

  void restart() {
    ++coverage_.restarts;
    broker_.kill();
    for (SimulatedMqttClient& client : clients_) client.on_broker_gone();
    survive([this] { broker_.start(); });
  }

  void stop_cleanly() {
    for (SimulatedMqttClient& client : clients_) client.end_for_stop();
    turn();
    broker_.engine().stop(broker_.now);
    if (ledger_.has_met_full_disk) ledger_.discarded_wills.clear();
    restart();
  }

  void turn() {
    do broker_.turn();
    while (one_in(2));
    for (const messages::EventBatch& batch : broker_.take_events()) {
      for (const messages::Event& event : batch.events) {
        for (SimulatedMqttClient& client : clients_) client.on_event(batch, event);
      }
    }
  }

  void connect(SimulatedMqttClient& client) {
    client.connect(++last_session_, [this] { turn(); });
  }

  void busy_turn() {
    for (SimulatedMqttClient& client : clients_) {
      if (one_in(client.is_connected() ? 80 : 4)) connect(client);
      if (one_in(60)) one_in(3) ? client.disconnect() : client.hang_up();
      if (one_in(3)) client.publish();
      if (one_in(scenario_.turns / 3)) client.subscribe();
      client.pass_packets();
    }
    if (one_in(10)) broker_.back_up(below(SimulatedBroker::kCores));
    broker_.pass(std::chrono::milliseconds(below(one_in(10) ? 600 : 20)));
    turn();
    if (scenario_.has_random_faults && one_in(200)) stop_cleanly();
  }

  void drain() {
    for (int turns = 0; !std::ranges::all_of(clients_, &SimulatedMqttClient::is_done); ++turns) {
      expect(turns < 3000, "a message or an answer never comes");
      survive([this] {
        for (SimulatedMqttClient& client : clients_) {
          if (!client.is_connected()) connect(client);
          client.subscribe();
          client.pass_packets();
        }
        broker_.pass(std::chrono::milliseconds(20));
        turn();
      });
    }
  }

  void read_log() {
    store::Store& store = broker_.engine().store();
    expect(store.log.end() > ledger_.payloads.size(), "committed messages are gone from offset ",
           store.log.end());
    for (store::Offset offset = ledger_.payloads.size() + 1; offset < store.log.end(); ++offset) {
      const store::RowPtr row = store.rows.read_now(offset);
      const store::Record record = row->record(offset);
      const std::string& payload = ledger_.payloads.emplace_back(
          wire::parse_content(record.content, record.has_headers).value().payload);
      const bool is_will = payload.starts_with("will");
      const bool is_new = ledger_.stored.insert(payload).second;
      expect(is_new || !(is_will || record.traits.is_qos2), payload, " is stored twice");
      expect(!ledger_.discarded_wills.contains(payload), "the ", payload, " is stored after its DISCONNECT");
      if (record.traits.retain) ledger_.topics_with_values.emplace(wire::topic_of(record.content));
      coverage_.wills += static_cast<uint64_t>(is_will);
    }
  }

  const MqttScenario scenario_;
  MqttCoverage& coverage_;
  std::mt19937_64 random_;
  MqttLedger ledger_;
  SimulatedBroker broker_{scenario_.seed, mqtt_sizes(), [this] { read_log(); }};
  std::deque<SimulatedMqttClient> clients_;
  messages::SessionId last_session_ = 0;
};

// Empty if every promise held.
std::string try_mqtt(const MqttScenario& scenario, MqttCoverage& coverage) {
  try {
    MqttSimulation(scenario, coverage).run();
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

uint64_t mqtt_setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : parse_unsigned(text).value();
}

}  // namespace

TEST_CASE("MQTT clients lose no message and double none at QoS 2 in random histories") {
  log::configure(log::Level::error, log::Format::text);
  const uint64_t first = mqtt_setting("PSSP_FIRST_SEED", 1);
  const uint64_t count = std::max<uint64_t>(1, mqtt_setting("PSSP_SEEDS", 300) / 10);
  MqttCoverage seen;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const std::string broken = try_mqtt({.seed = seed}, seen);
    REQUIRE_MESSAGE(broken.empty(), broken, "; repeat with PSSP_FIRST_SEED=", seed, " PSSP_SEEDS=1");
  }
  if (count < 20) return;
  for (const uint64_t times : {seen.restarts, seen.takeovers, seen.repeats_recognised,
                               seen.resends_recognised, seen.values, seen.wills, seen.refused_as_full}) {
    CHECK(times > 0);
  }
}

TEST_CASE("MQTT clients lose no message and double none at QoS 2 with a power loss at each write and sync") {
  log::configure(log::Level::error, log::Format::text);
  MqttScenario scenario{.seed = 1, .turns = 30, .has_random_faults = false};
  MqttCoverage seen;
  const uint64_t operations = MqttSimulation(scenario, seen).run();
  // With fewer seeds, as under a sanitizer, it takes a like share of the operations.
  const uint64_t stride = 300 / std::max<uint64_t>(1, mqtt_setting("PSSP_SEEDS", 300)) | 1;
  for (uint64_t operation = 1; operation <= operations; operation += stride) {
    scenario.single_fault = {FaultyDisk::Fault::power_loss, operation};
    const std::string broken = try_mqtt(scenario, seen);
    REQUIRE_MESSAGE(broken.empty(), broken, "; power loss at operation ", operation);
  }
  CHECK(seen.restarts > 0);
}

}  // namespace pssp::test
