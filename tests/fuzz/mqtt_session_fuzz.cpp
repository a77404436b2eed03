// A logged-in MQTT client's byte stream, cut anywhere, through a real session and router with a second core.

#define DOCTEST_CONFIG_DISABLE
#include "common/base/overloaded.h"
#include "common/wire/topic.h"
#include "fuzz.h"
#include "unit/broker/network/mqtt_rig.h"

namespace pssp::fuzz {
namespace {

using namespace network::test;

// Says what the persistence thread says when all is well, and lets the cores take their turns.
void answer_everything(Rig& rig, MqttClient& client) {
  using namespace messages;
  rig.settle();
  for (const QueuedPublish& queued : std::exchange(rig.cores[0].publishes, {})) {
    if (queued.kind == PublishKind::release) {
      client.tell(MqttCompleted{queued.packet_id, true});
    } else if (queued.kind == PublishKind::live) {
      client.tell(PublishDiscarded{queued.content_bytes});
    } else if (queued.verdict != Verdict::permitted) {
      client.tell(PublishRefused{queued.publish_id, queued.content_bytes, 0, queued.verdict});
    } else {
      client.tell(PublishesStored{0, 1, queued.content_bytes}, {.receipts = {{queued.publish_id, 1}}});
    }
  }
  for (const Command& command : std::exchange(rig.cores[0].commands, {})) {
    std::visit(Overloaded{[&](const MqttSubscribe&) { client.tell(MqttSubscribed{}); },
                          [&](const MqttUnsubscribe&) { client.tell(MqttUnsubscribed{}); },
                          [&](const SessionEnded&) { client.tell(Released{}); }, [](const auto&) {}},
               command.action);
  }
  client.session.advance(rig.now);
}

}  // namespace

void run(std::string_view input) {
  const Version version = take_byte(input) % 2 == 0 ? Version::v3_1_1 : Version::v5;
  const size_t chunk_bytes = 1 + take_byte(input);
  // Making the cores costs far more than a run, so each run leaves them as it found them.
  static Rig rig(2);
  static Client& bystander = rig.subscriber("news/#", 1);
  MqttClient client(rig, version);
  client.begin();
  for (size_t reads = 1; !input.empty(); ++reads) {
    client.send(take_chunk(input, chunk_bytes));
    if (reads % 16 == 0) answer_everything(rig, client);
  }
  client.session.on_input_ended("closed", {});
  std::string output;
  while (!client.session.is_released()) {
    answer_everything(rig, client);
    output += client.take_output();
  }

  require(client.session.is_finished());
  for (std::string_view rest = output; !rest.empty();) {
    const std::optional<mqtt::FixedHeader> header = mqtt::read_fixed_header(rest);
    require(header && header->packet_bytes() <= rest.size());
    rest.remove_prefix(header->packet_bytes());
    require(header->type != PacketType::disconnect || (rest.empty() && version == Version::v5));
  }
  require(bystander.session.is_open());
  for (const Frame& heard : std::exchange(bystander.frames, {})) {
    const std::optional<wire::Message> message = wire::parse_message(heard.flags, heard.body);
    require(heard.type == FrameType::message && message && !mqtt::check_topic(message->content.topic));
    require(wire::matches("news/#", message->content.topic));
    require(wire::for_each_header(message->content.headers, [](std::string_view name, std::string_view) {
      require(!name.starts_with(wire::kReservedHeaderPrefix));
    }));
  }
}

}  // namespace pssp::fuzz
