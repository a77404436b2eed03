#include "client/receiver.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "unit/client/frames.h"

namespace pssp::client {
namespace {

using wire::FrameType;

struct ReceiverFixture {
  ReceiverFixture() {
    subscribe = sent().at(0).body;
    receiver.on_suback({{"resumed", false}, {"shareGroup", "g"}, {"ackTimeoutSeconds", 3}});
  }

  std::vector<test::SentFrame> sent() {
    ByteBuffer out;
    receiver.write(out, now, last_id);
    return test::split_frames(out);
  }

  void deliver(uint64_t delivery_id) {
    receiver.on_message({.stamp = {.delivery_id = delivery_id}, .content = {.topic = "t", .payload = "x"}});
  }

  Receiver receiver{"t", {.worker_id = "w", .from = StartPosition::earliest(), .max_buffered_bytes = 1}};
  Instant now;
  uint32_t last_id = 0;
  std::string subscribe;
};

TEST_CASE_FIXTURE(ReceiverFixture,
                  "neighbouring acknowledgements share a range, and the first answer decides") {
  for (const uint64_t id : {1, 2, 3, 4}) {
    deliver(id);
    const Receiver::Item item = receiver.take(now);
    if (id == 3) receiver.answer(std::get<Message>(item), Answer::release, {});
    receiver.finish(item, Answer::ack, {});
  }
  const auto frames = sent();
  REQUIRE(frames.size() == 2);
  CHECK(to_hex(frames[0].body) ==
        "00000001"
        "000000000000000100000002"
        "000000000000000400000001");
  CHECK(frames[1].type == FrameType::msgnack);
  CHECK(frames[1].flags == wire::flag::kNotAttempted);
}

TEST_CASE_FIXTURE(ReceiverFixture, "a reconnect resumes, drops what waits, and ignores old answers") {
  deliver(1);
  deliver(2);
  const Receiver::Item old = receiver.take(now);
  receiver.disconnected();
  CHECK(!receiver.has_item());
  CHECK(json::parse_object(subscribe).string("from") == "earliest");
  CHECK(!json::parse_object(sent().at(0).body).has("from"));
  receiver.on_suback({{"resumed", false}});
  CHECK(std::get<Gap>(receiver.take(now)).reason == "not_resumed");
  deliver(1);
  receiver.finish(old, Answer::ack, {});
  CHECK(sent().empty());
}

TEST_CASE_FIXTURE(ReceiverFixture, "a running handler asks for time at a third of the timeout") {
  deliver(1);
  CHECK((receiver.next_deadline() == kNever));
  const Receiver::Item item = receiver.take(now);
  CHECK(sent().empty());
  CHECK((receiver.next_deadline() == now + std::chrono::seconds(1)));
  now = receiver.next_deadline();
  CHECK(sent().at(0).type == FrameType::msgwait);
  receiver.finish(item, Answer::ack, {});
  CHECK((receiver.next_deadline() == kNever));
}

TEST_CASE_FIXTURE(ReceiverFixture,
                  "a delivery that waits behind a job of the last connection is not timed out") {
  deliver(7);
  receiver.take(now);
  receiver.disconnected();
  sent();
  receiver.on_suback({{"resumed", true}, {"ackTimeoutSeconds", 3}});
  deliver(1);
  now = receiver.next_deadline();
  const auto frames = sent();
  REQUIRE(frames.size() == 1);
  CHECK(frames[0].type == FrameType::msgwait);
  CHECK(to_hex(frames[0].body) == "000000020000000000000001");
}

TEST_CASE_FIXTURE(ReceiverFixture, "UNSUBSCRIBE follows the running handler's answer") {
  deliver(1);
  const Receiver::Item item = receiver.take(now);
  receiver.stop(/*forget=*/true);
  CHECK(sent().empty());
  receiver.finish(item, Answer::ack, {});
  const auto frames = sent();
  CHECK(frames.at(0).type == FrameType::msgack);
  CHECK(frames.at(1).body == R"({"subscriptionId":1,"forget":true})");
  CHECK(!receiver.has_finished());
  SUBCASE("confirmed") {
    receiver.on_unsuback();
    receiver.stop(/*forget=*/true);
    CHECK(!receiver.error());
  }
  SUBCASE("not confirmed") {
    receiver.disconnected();
    CHECK(receiver.error().value().code() == "connection_lost");
  }
  CHECK(receiver.has_finished());
}

TEST_CASE_FIXTURE(ReceiverFixture, "QoS 0 beyond the buffer is counted in one gap, in its place") {
  for (int count = 0; count < 4; ++count) deliver(0);
  CHECK(std::holds_alternative<Message>(receiver.take(now)));
  deliver(0);
  CHECK(std::get<Gap>(receiver.take(now)).messages == 3);
  CHECK(std::holds_alternative<Message>(receiver.take(now)));
}

}  // namespace
}  // namespace pssp::client
