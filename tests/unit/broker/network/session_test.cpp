#include "unit/broker/network/rig.h"

namespace pssp::network::test {
namespace {

using namespace std::chrono_literals;

// Deliveries to subscription 1, each of which costs its payload's size.
void deliver(ManualCore& core, const Client& client, uint64_t first_id, uint32_t count, size_t bytes = 1) {
  const auto content = std::make_shared<ByteBuffer>();
  wire::append_content(*content, "news/a", {}, std::string(bytes, 'x'));
  messages::EventBatch batch{.owners = {content}};
  for (uint32_t i = 0; i < count; ++i) batch.deliveries.push_back({{first_id + i}, content->view(), false});
  batch.events.push_back({client.session.id(), messages::Deliveries{1, 0, count, count * bytes}});
  core.tell(batch);
}

std::string ack(uint32_t subscription, uint64_t first, uint32_t count) {
  return frame(FrameType::msgack, fields(subscription, first, count));
}

std::string header_only(FrameType type, size_t body_bytes) {
  return fields(static_cast<uint32_t>(body_bytes), static_cast<uint8_t>(type), uint8_t{0});
}

TEST_CASE("a conversation has the same effect wherever it is cut") {
  const std::string stream = frame(FrameType::ping, "12345678") + publish("news/a", "live") +
                             publish("news/b", "stored", 7) + subscribe(2, "news/+") +
                             frame(FrameType::disconnect);
  Rig rig;
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    INFO("cut at ", cut);
    Client& client = rig.subscriber("news/#");
    client.send(stream.substr(0, cut));
    client.send(stream.substr(cut));
    rig.settle();
    REQUIRE(client.frames.size() == 4);
    CHECK(client.frames[0].body == "12345678");
    CHECK(client.frames[1].payload() == "live");
    CHECK(client.frames[2].type == FrameType::puback);
    CHECK(client.frames[3].type == FrameType::suback);
    CHECK(client.reason == "disconnect");
    CHECK(client.session.is_finished());
    rig.cores[0].clients.clear();
  }
  rig.settle();
  CHECK(rig.links.budget().used_bytes() == 0);
  CHECK_FALSE(rig.cores[0].parts.router.has_routes());
}

TEST_CASE("a bad frame is fatal, and a length is judged from the header alone") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {header_only(FrameType::publish, kMiB + 8721), "frame_too_large"},
      {header_only(FrameType::publish, kMiB + 8720), ""},
      {header_only(FrameType::subscribe, 65537), "frame_too_large"},
      {publish("news/a", std::string(kMiB + 1, 'x')), "frame_too_large"},
      {header_only(FrameType::connect, 10), "protocol_error"},
      {frame(static_cast<FrameType>(0x7f)), "protocol_error"},
      {frame(FrameType::ping, "123456789"), "protocol_error"},
      {frame(FrameType::ping, "", 1), "protocol_error"},
      {frame(FrameType::disconnect, "x"), "protocol_error"},
      {frame(FrameType::publish, "x"), "protocol_error"},
      {frame(FrameType::subscribe, "{"), "protocol_error"},
      {subscribe(1, "news/+"), "protocol_error"},
      {subscribe(5, "secret") + subscribe(5, "news/+"), "protocol_error"},
      {frame(FrameType::unsubscribe, "{}"), "protocol_error"},
      {frame(FrameType::request, R"({"op":"x"})"), "protocol_error"},
      {frame(FrameType::msgack, fields(uint32_t{1})), "protocol_error"},
      {ack(1, 1, 3), ""},
      {ack(1, 2, 3), "protocol_error"},
      {ack(1, UINT64_MAX, 3), "protocol_error"},
      {ack(2, 1, 1), "protocol_error"},
      {subscribe(5, "secret") + ack(5, 9, 1), ""},
      {frame(FrameType::msgwait, fields(uint32_t{1}, uint64_t{4})), "protocol_error"},
      {frame(FrameType::msgnack, fields(uint32_t{1}, uint64_t{1})), "protocol_error"},
  };
  for (size_t index = 0; index < cases.size(); ++index) {
    INFO("case ", index);
    const auto& [bytes, code] = cases[index];
    Rig rig;
    Client& client = rig.subscriber("news/#");
    deliver(rig.cores[0], client, 1, 3);
    client.send(bytes);
    rig.settle();
    CHECK(client.fatal_code() == code);
    CHECK(client.reason == code);
    if (!code.empty()) CHECK_FALSE(rig.cores[0].commands_of<messages::SessionEnded>().at(0).clean);
  }
}

TEST_CASE("neighbouring acknowledgements are joined, and a delay is cut to an hour") {
  Rig rig;
  Client& client = rig.subscriber("news/#");
  deliver(rig.cores[0], client, 1, 9);
  client.send(ack(1, 1, 2) + ack(1, 3, 1) + ack(1, 5, 1) +
              frame(FrameType::msgnack, fields(uint32_t{1}, uint64_t{4}, UINT32_MAX), 1));
  rig.settle();
  const auto acks = rig.cores[0].commands_of<messages::Ack>();
  REQUIRE(acks.size() == 2);
  CHECK(acks[0].count == 3);
  CHECK(acks[1].first_delivery_id == 5);
  const auto& nack = std::get<messages::Nack>(rig.cores[0].commands.back().action);
  CHECK(nack.delay_ms == 3'600'000);
  CHECK_FALSE(nack.attempted);
}

TEST_CASE("a refusal at QoS 0 is answered once a second, and one at QoS 1 is passed on") {
  Rig rig;
  Client& client = rig.connect();
  client.send(publish("secret", "1") + publish("secret", "2"));
  rig.now += 1s;
  client.send(publish("news/+", "3"));
  rig.settle();
  REQUIRE(client.frames.size() == 2);
  CHECK(client.frames[0].json().string("code") == "publish_not_authorized");
  CHECK(client.frames[0].json().string("topic") == "secret");
  CHECK(client.frames[1].json().string("code") == "invalid_topic");

  ByteBuffer headers;
  wire::append_header(headers, "pssp-topic", "forged");
  client.send(publish("$dead/a", "", 1) + publish("secret", "", 2, headers.view()) +
              publish("jobs/a", "", 3));
  rig.settle();
  const auto& queued = rig.cores[0].publishes;
  CHECK(queued.at(0).verdict == messages::Verdict::not_authorized);
  CHECK(queued.at(0).content_bytes == 0);
  CHECK(queued.at(1).verdict == messages::Verdict::reserved_header);
  CHECK(queued.at(2).verdict == messages::Verdict::permitted);
}

TEST_CASE("a silent client is cut after one and a half times its keepalive") {
  Rig rig;
  Client& client = rig.connect();
  rig.now += 44s;
  client.send(std::string(1, '\0'));
  rig.now += 44s;
  rig.settle();
  CHECK(client.session.is_open());
  rig.now += 1s;
  rig.settle();
  CHECK(client.fatal_code() == "keepalive_timeout");
}

TEST_CASE("past its window a publisher waits, and so do its timers") {
  Rig rig;
  ManualCore& core = rig.cores[0];
  Client& client = rig.subscriber("news/#");
  for (uint64_t id = 1; id <= 4; ++id) client.send(publish("news/a", "x", id));
  client.send(frame(FrameType::ping));
  CHECK(client.session.wants_input());
  client.send(publish("news/a", "x", 5));
  CHECK_FALSE(client.session.wants_input());
  rig.now += 1h;
  core.turn();
  CHECK(client.frames.size() == 1);

  rig.settle();
  CHECK(core.publishes.size() == 5);
  CHECK(client.session.deadline() == rig.now + 45s);
  const auto pauses = core.commands_of<messages::ReadingPaused>();
  REQUIRE(pauses.size() == 2);
  CHECK((pauses[0].paused && !pauses[1].paused));
}

TEST_CASE("a persistence thread that takes nothing delays no PING or QoS 0, even of those who feed it") {
  constexpr uint64_t kEach = 1500;  // More than either pipe has batches.
  Rig rig;
  messages::Terms terms = terms_for(100);
  terms.max_unacked_publishes = kEach;
  Client& feeder = rig.connect(0, terms);
  feeder.send(subscribe(1, "jobs/#"));
  const Client& bystander = rig.subscriber("news/#");
  deliver(rig.cores[0], feeder, 1, kEach);
  rig.settle();
  feeder.frames.clear();
  for (uint64_t id = 1; id <= kEach; ++id) {
    feeder.send(publish("news/a", "x", id) + ack(1, id, 1));
    rig.cores[0].turn();
  }
  feeder.send(publish("news/a", "live") + frame(FrameType::ping));
  rig.cores[0].turn();
  CHECK(bystander.frames.size() == 1);
  CHECK(feeder.frames.at(0).type == FrameType::pong);
  rig.settle();
  CHECK(feeder.frames.size() == kEach + 1);
}

TEST_CASE("a full pipe of commands stops those who feed it, and nobody else") {
  Rig rig;
  Client& feeder = rig.subscriber("jobs/#");
  Client& bystander = rig.subscriber("news/#");
  deliver(rig.cores[0], feeder, 1, 1);
  const std::string wait = frame(FrameType::msgwait, fields(uint32_t{1}, uint64_t{1}));
  size_t sent = 0;
  for (; feeder.session.wants_input(); ++sent) {
    REQUIRE(sent < 100'000);
    feeder.send(wait);
    if (sent < 300) rig.cores[0].turn();
  }
  bystander.send(publish("news/a", "live"));
  rig.cores[0].turn();
  CHECK(bystander.frames.size() == 1);
  rig.settle();
  CHECK(rig.cores[0].commands_of<messages::Wait>().size() == sent);
}

TEST_CASE("what arrived before the end of the input is handled, even if it had to wait") {
  Rig rig;
  Client& client = rig.connect();
  for (uint64_t id = 1; id <= 10; ++id) client.send(publish("news/a", "x", id));
  client.session.on_input_ended("connection_lost", "");
  rig.settle();
  CHECK(rig.cores[0].commands_of<messages::SessionEnded>().at(0).publishes == 10);
  CHECK(client.reason == "connection_lost");
}

TEST_CASE("a clean stop sends the PUBACKs that are due before its error") {
  Rig rig;
  Client& client = rig.connect();
  client.send(publish("news/a", "x", 1));
  client.session.wind_down(wire::make_error(wire::code::kShuttingDown, "bye"));
  rig.cores[0].turn();
  CHECK(client.frames.empty());
  rig.settle();
  CHECK(client.frames.at(0).type == FrameType::puback);
  CHECK(client.fatal_code() == "shutting_down");
}

TEST_CASE("unanswered subscribes and requests are bounded") {
  Rig rig;
  Client& subscribing = rig.connect();
  for (uint32_t id = 1; id <= PsspSubscriptions::kMaxPending + 1; ++id)
    subscribing.send(subscribe(id, "news/#"));
  CHECK_FALSE(subscribing.session.wants_input());
  Client& asking = rig.connect();
  for (size_t id = 0; id <= PsspSession::kMaxPendingRequests; ++id) {
    CHECK(asking.session.wants_input());
    asking.send(frame(FrameType::request, R"({"id":1})"));
  }
  CHECK_FALSE(asking.session.wants_input());
  rig.settle();
  CHECK(subscribing.frames.size() == PsspSubscriptions::kMaxPending + 1);
}

TEST_CASE("an UNSUBSCRIBE for an ID that is used only afterwards does not end that subscription") {
  Rig rig;
  Client& client = rig.connect();
  client.send(unsubscribe(1) + subscribe(1, "news/#"));
  rig.settle();
  client.send(publish("news/a", "x"));
  rig.settle();
  REQUIRE(client.frames.size() == 3);
  CHECK(client.frames[0].type == FrameType::unsuback);
  CHECK(client.frames[2].type == FrameType::message);
}

TEST_CASE("a client that pings and never reads is no longer read, and still times out") {
  Rig rig;
  Client& client = rig.connect();
  client.reads = false;
  std::string pings;
  for (int i = 0; i < 5000; ++i) pings += frame(FrameType::ping, "12345678");
  for (int i = 0; i < 20 && client.session.wants_input(); ++i) {
    client.send(pings);
    rig.cores[0].turn();
  }
  CHECK_FALSE(client.session.wants_input());
  CHECK(client.session.send_queue().backlog_bytes() < SendQueue::kMaxReplyBytes + 100);
  SUBCASE("until it reads") {
    client.reads = true;
    rig.settle();
    CHECK(client.session.wants_input());
    CHECK(client.frames.size() % 5000 == 0);
  }
  SUBCASE("or is cut") {
    rig.now += 45s;
    rig.settle();
    CHECK(client.reason == "keepalive_timeout");
  }
}

TEST_CASE("delivery credit comes back only for what the socket has taken") {
  constexpr size_t kPayloadBytes = messages::kDeliveryCreditBytes / 8;
  Rig rig;
  Client& client = rig.subscriber("news/#");
  client.reads = false;
  for (uint64_t first = 1; first <= 5; first += 2) {
    deliver(rig.cores[0], client, first, 2, kPayloadBytes);
    rig.settle();
  }
  CHECK(rig.cores[0].commands_of<messages::Credit>().empty());
  client.reads = true;
  rig.settle();
  CHECK(rig.cores[0].commands_of<messages::Credit>().at(0).bytes == 6 * kPayloadBytes);
}

TEST_CASE("when memory is tight a publisher's window shrinks, but never to nothing") {
  Rig rig(1, kMiB);
  messages::MemoryAccount others(rig.links.budget());
  others.charge(2 * kMiB);
  others.settle();
  rig.settle();
  Client& client = rig.connect();
  client.send(publish("news/a", "x", 1) + publish("news/a", "x", 2));
  CHECK_FALSE(client.session.wants_input());
  rig.settle();
  CHECK(client.frames.size() == 2);
}

}  // namespace
}  // namespace pssp::network::test
