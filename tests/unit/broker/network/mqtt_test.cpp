#include "unit/broker/network/mqtt_rig.h"

namespace pssp::network::test {
namespace {

TEST_CASE("MQTT: nothing is read or timed before the persistence thread has begun the session") {
  Rig rig;
  MqttClient client(rig);
  client.send("");
  CHECK(client.session.wants_input());
  CHECK(client.session.deadline() == kNever);
  client.send(mqtt_packet(PacketType::pingreq, ""));
  CHECK_FALSE(client.session.wants_input());
  CHECK(client.take_output().empty());

  client.tell(messages::MqttBegun{true, std::make_unique<std::vector<messages::MqttSubscription>>()});
  CHECK(client.take_output() == mqtt_packet(PacketType::connack, fields(uint16_t{0x100}, uint8_t{0})) +
                                    mqtt_packet(PacketType::pingresp, ""));
}

TEST_CASE("MQTT: a session that is cut before it has begun is refused with CONNACK") {
  Rig rig;
  MqttClient client(rig);
  client.session.cut(wire::make_error(wire::code::kServerBusy, ""));
  CHECK(client.take_output() == mqtt_packet(PacketType::connack, fields(uint16_t{0x89}, uint8_t{0})));
}

TEST_CASE("MQTT: CONNACK waits until every core routes to the resumed subscriptions") {
  Rig rig(2);
  MqttClient client(rig);
  auto resumed = std::make_unique<std::vector<messages::MqttSubscription>>();
  resumed->push_back({.id = 1, .text = "news/#", .filter = "news/#"});
  client.tell(messages::MqttBegun{true, std::move(resumed)});
  CHECK(client.take_output().empty());
  rig.settle();
  CHECK(client.take_output().size() == 5);
}

TEST_CASE("MQTT: packets mean the same wherever the stream is cut") {
  const std::string stream = mqtt_publish("news/a", "1") + mqtt_publish("news/b", "2", topic_alias(1)) +
                             mqtt_publish("news/a", std::string(200, '3')) +
                             mqtt_publish("", "4", topic_alias(1));
  const std::string expected = mqtt_publish("news/a", "1") + mqtt_publish("news/b", "2") +
                               mqtt_publish("news/a", std::string(200, '3')) + mqtt_publish("news/b", "4");
  Rig rig;
  MqttClient client(rig);
  client.begin();
  client.subscribe("news/#");
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    client.send(stream.substr(0, cut));
    client.send(stream.substr(cut));
    REQUIRE(client.take_output() == expected);
  }
}

TEST_CASE("MQTT: a message that is put together where the last one was is judged and sent as itself") {
  Rig rig;
  MqttClient client(rig);
  client.begin();
  client.subscribe("jobs/#", 1);
  const std::string first(20 * kKiB, '1');
  const std::string second(20 * kKiB, '2');
  client.send(mqtt_publish("jobs/a", first, topic_alias(1)) + mqtt_publish("", second, topic_alias(1)) +
              mqtt_publish("JOBS/a", first, topic_alias(1)));
  CHECK(client.take_output() == mqtt_publish("jobs/a", first) + mqtt_publish("jobs/a", second));
  CHECK(rig.cores[0].parts.counters.refused == 1);
}

TEST_CASE(
    "MQTT: the first retained QoS 0 message waits until the other cores have sent on the earlier ones") {
  Rig rig(2);
  Client& far = rig.subscriber("news/#", 1);
  MqttClient client(rig);
  client.begin();
  client.send(mqtt_publish("news/a", "routed") +
              mqtt_publish("news/a", "value", {}, mqtt::publish_flag::kRetain) +
              mqtt_publish("news/a", "follows"));
  ManualCore& core = rig.cores[0];
  core.turn();
  core.answer_all();
  CHECK(core.publishes.empty());

  rig.cores[1].turn();
  CHECK(far.frames.size() == 1);
  core.turn();
  core.answer_all();
  REQUIRE(core.publishes.size() == 2);
  CHECK(core.publishes[0].retain);
  CHECK(core.publishes[1].kind == messages::PublishKind::live);
}

TEST_CASE("MQTT: an end that may publish a will waits until the other cores have sent on the last messages") {
  Rig rig(2);
  Client& far = rig.subscriber("news/#", 1);
  MqttClient client(rig);
  client.begin();
  client.send(mqtt_publish("news/a", "online"));
  client.session.on_input_ended(messages::reason::kConnectionLost, "");
  client.session.advance(rig.now);
  ManualCore& core = rig.cores[0];
  const auto has_told_of_end = [&] {
    core.turn();
    core.answer_all();
    return !core.commands_of<messages::SessionEnded>().empty();
  };
  CHECK_FALSE(has_told_of_end());

  SUBCASE("the other core catches up") {
    rig.cores[1].turn();
    CHECK(far.frames.size() == 1);
  }
  SUBCASE("the broker stops, and the other core may be gone") {
    client.session.stop(wire::make_error(wire::code::kShuttingDown, ""));
  }
  CHECK(has_told_of_end());
}

TEST_CASE("MQTT: only so many PUBRECs are on their way to the persistence thread") {
  constexpr size_t kLimit = MqttSession::kMaxUnansweredPubrecs;
  Rig rig;
  MqttClient client(rig);
  client.begin();
  std::string flood;
  for (size_t count = 0; count < 2 * kLimit; ++count)
    flood += mqtt_packet(PacketType::pubrec, fields(uint16_t{9}));
  client.send(flood);
  rig.settle();
  CHECK(rig.cores[0].commands_of<messages::MqttAnswer>().size() == kLimit);
  client.tell(messages::MqttRelease{9, false});
  rig.settle();
  CHECK(rig.cores[0].commands_of<messages::MqttAnswer>().size() == kLimit + 1);
}

TEST_CASE("MQTT: a run is encoded once for each version, however many subscriptions take it") {
  Rig rig;
  SessionParts& parts = rig.cores[0].parts;
  MessageRun run(parts.memory);
  run.begin(1, {});
  const std::string content = mqtt_string("news/a") + "payload";
  for (int count = 0; count < 100; ++count) run.add(content, false);

  // Each encoding is paid for, so this many of them would spend a stage's budget.
  parts.work.begin_stage();
  for (size_t taken = 0; taken < WorkBudget::kStageBytes / WorkBudget::kFrameCost / 100; ++taken) {
    CHECK(parts.mqtt.encode(run, Version::v3_1_1, 0).bytes.size() == 100 * (content.size() + 2));
    CHECK(parts.mqtt.encode(run, Version::v5, 0).bytes.size() == 100 * (content.size() + 3));
  }
  CHECK_FALSE(parts.work.is_spent());
  CHECK(parts.mqtt.encode(run, Version::v5, 7).bytes.size() == 100 * (content.size() + 5));
}

}  // namespace
}  // namespace pssp::network::test
