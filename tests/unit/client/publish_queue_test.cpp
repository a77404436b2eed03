#include "client/publish_queue.h"

#include <doctest/doctest.h>

#include "common/base/text.h"
#include "unit/client/frames.h"

namespace pssp::client {
namespace {

using std::chrono::seconds;

struct QueueFixture {
  void add(std::initializer_list<std::string_view> payloads) {
    for (const std::string_view payload : payloads) {
      queue.add(Publication("t", payload, {}), {[](const PublishResult&) {}});
    }
  }

  // Such as "1a 2b ": each frame's ID and payload.
  std::string sent(Instant now = {}) {
    ByteBuffer out;
    queue.write(out, now);
    std::string text;
    for (const test::SentFrame& frame : test::split_frames(out)) {
      const wire::Publish publish = wire::parse_publish(frame.flags, frame.body).value();
      text += concat(publish.publish_id, publish.content.payload, ' ');
    }
    return text;
  }

  SessionTerms terms{.max_payload_bytes = 10, .max_unacked_publishes = 3, .max_unacked_bytes = 1000};
  ReliableQueue queue;
};

TEST_CASE_FIXTURE(QueueFixture, "publishes keep within the broker's window, and one always fits") {
  add({"a", "b", "c", "d", "e", "f"});
  queue.connected(terms);
  CHECK(sent() == "1a 2b 3c ");
  CHECK(sent().empty());
  queue.on_stored(1, 7);
  CHECK(sent() == "4d ");
  terms.max_unacked_bytes = 1;
  queue.connected(terms);
  CHECK(sent() == "2b ");
}

TEST_CASE_FIXTURE(QueueFixture, "a resend keeps its ID, and what was never sent is numbered above the mark") {
  queue.connected(terms);
  add({"a", "b"});
  CHECK(sent() == "1a 2b ");
  add({"c"});
  terms.last_publish_id = 50;
  queue.connected(terms);
  CHECK(sent() == "1a 2b 51c ");
  queue.on_stored(1, 0);
  queue.on_stored(51, 9);
  REQUIRE(queue.outcomes().size() == 2);
  CHECK(queue.outcomes()[0].result.duplicate);
  CHECK(queue.outcomes()[1].result.sequence == 9);
  CHECK(queue.retired() == 1);
}

TEST_CASE_FIXTURE(QueueFixture, "a refusal that overtakes is not resent") {
  queue.connected(terms);
  add({"a", "b", "c"});
  sent();
  queue.on_refused(2, Error("publish_not_authorized", "no"));
  queue.connected(terms);
  CHECK(sent() == "1a 3c ");
  queue.on_stored(1, 1);
  queue.on_stored(3, 2);
  CHECK(queue.retired() == 3);
  CHECK(queue.bytes() == 0);
}

TEST_CASE_FIXTURE(QueueFixture, "after storage_full one message probes, and the rest follow in order") {
  const Instant start;
  queue.connected(terms);
  add({"a", "b", "c", "d"});
  sent();
  CHECK(queue.on_deferred(2, start + seconds(1)));
  queue.on_stored(1, 1);
  CHECK(sent(start).empty());
  CHECK(sent(queue.next_deadline()) == "2b ");
  CHECK(!queue.on_deferred(2, start + seconds(2)));
  CHECK(sent(start + seconds(2)) == "2b ");
  queue.on_stored(2, 2);
  CHECK(sent(start + seconds(2)) == "3c 4d ");
}

TEST_CASE_FIXTURE(QueueFixture, "a payload queued before the limit was known fails alone") {
  add({"a", "far too long", "c"});
  queue.connected(terms);
  CHECK(sent() == "1a 3c ");
  REQUIRE(queue.outcomes().size() == 1);
  CHECK(queue.outcomes()[0].result.error.value().code() == "frame_too_large");
}

TEST_CASE_FIXTURE(QueueFixture, "an expired message is dropped, unless a full broker waits for its ID") {
  const Instant start;
  for (const int lifetime : {1, 5, 5}) {
    Publication publication("t", "x", {.expiry = seconds(lifetime)});
    publication.expires_at = start + seconds(lifetime);
    queue.add(publication, {});
  }
  queue.connected(terms);
  ByteBuffer out;
  queue.write(out, start + seconds(2));
  const test::SentFrame first = test::split_frames(out).at(0);
  CHECK(wire::parse_publish(first.flags, first.body).value().publish_id == 2);
  CHECK(wire::parse_publish(first.flags, first.body).value().expiry_seconds == 3);
  queue.on_deferred(2, start + seconds(9));
  CHECK(sent(start + seconds(9)) == "2x ");
  queue.on_stored(2, 1);
  CHECK(sent(start + seconds(9)).empty());
  REQUIRE(queue.outcomes().size() == 2);
  CHECK(queue.outcomes()[1].result.error.value().code() == "expired");
}

TEST_CASE("what the broker would end the connection for is refused beforehand") {
  const auto with_header = [](size_t name_bytes, size_t value_bytes) {
    return Publication("t", "", {.headers = {{std::string(name_bytes, 'n'), std::string(value_bytes, 'v')}}});
  };
  CHECK(with_header(1, 8188).headers.size() == wire::kMaxHeadersBytes);
  CHECK_THROWS_WITH(with_header(1, 8189), doctest::Contains("8192"));
  CHECK_THROWS_WITH(with_header(1, 65536), doctest::Contains("8192"));
  CHECK_THROWS_WITH(with_header(256, 1), doctest::Contains("255"));
  CHECK_THROWS_WITH(Publication("a/#", "", {}), doctest::Contains("no topic"));
  CHECK_THROWS_WITH(Publication("t", "", {.qos = 0, .expiry = seconds(1)}), doctest::Contains("QoS 1"));
  CHECK_THROWS_WITH(Publication("t", "", {.expiry = seconds(-1)}), doctest::Contains("expiry"));
}

}  // namespace
}  // namespace pssp::client
