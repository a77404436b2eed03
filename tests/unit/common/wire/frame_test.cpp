#include "common/wire/frame.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "unit/support/vectors.h"

namespace pssp::wire {

TEST_CASE("frames equal the worked examples") {
  const json::Object frames = test::protocol_vectors().object("frames");
  ByteBuffer out;
  const auto check_is = [&](std::string_view name) {
    CHECK(to_hex(out.view()) == frames.string(name));
    out.clear();
  };

  append_publish(out, 0, 0, "/a/b", "", "hi");
  check_is("PUBLISH QoS 0, topic /a/b, payload hi");

  ByteBuffer headers;
  append_header(headers, "k", "v");
  append_publish(out, 7, 60, "/a/b", headers.view(), "hi");
  check_is("PUBLISH QoS 1, publishId 7, expiry 60, topic /a/b, header k=v, payload hi");

  ByteBuffer content;
  append_content(content, "/a/b", "", "hi");
  append_message(out, 1, {2, 9, 3, 1798156800000000, 2, true}, content.view(), false);
  check_is(
      "MESSAGE QoS 1 redelivered, subscription 1, delivery 2, offset 9, sequence 3, stored 1798156800000000, "
      "attempt 2, topic /a/b, payload hi");
}

TEST_CASE("a PUBLISH is parsed, and refused when cut short or wrongly flagged") {
  ByteBuffer headers;
  append_header(headers, "pssp-topic", "v");
  ByteBuffer frame;
  append_publish(frame, 7, 60, "t", headers.view(), "");
  const uint8_t flags = read_frame_header(frame.data()).flags;
  const std::string_view body = frame.view().substr(kFrameHeaderBytes);

  const std::optional<Publish> publish = parse_publish(flags, body);
  REQUIRE(publish);
  CHECK(publish->publish_id == 7);
  CHECK(publish->expiry_seconds == 60);
  CHECK(publish->content.topic == "t");
  CHECK(publish->has_reserved_header);

  for (size_t size = 0; size < body.size(); ++size) CHECK_FALSE(parse_publish(flags, body.substr(0, size)));
  CHECK_FALSE(parse_publish(flags | 0x80, body));
  CHECK_FALSE(parse_publish(flag::kExpiry, body));
}

}  // namespace pssp::wire
