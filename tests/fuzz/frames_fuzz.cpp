// The binary frames that carry content: whatever parses is passed on unchanged.

#include "common/wire/frame.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

bool same_content(const wire::Content& left, const wire::Content& right) {
  return left.topic == right.topic && left.headers == right.headers && left.payload == right.payload;
}

std::pair<uint8_t, std::string_view> flags_and_body(const ByteBuffer& frame) {
  const wire::FrameHeader header = wire::read_frame_header(frame.data());
  require(wire::kFrameHeaderBytes + header.body_bytes == frame.size());
  return {header.flags, frame.view().substr(wire::kFrameHeaderBytes)};
}

void check_publish(const wire::Publish& publish) {
  const wire::Content& content = publish.content;
  require(publish.publish_id <= wire::kMaxPublishId && content.headers.size() <= wire::kMaxHeadersBytes);
  require(publish.publish_id != 0 || publish.expiry_seconds == 0);

  ByteBuffer headers;
  wire::for_each_header(content.headers,
                        [&](auto name, auto value) { wire::append_header(headers, name, value); });
  require(headers.view() == content.headers);

  ByteBuffer frame;
  wire::append_publish(frame, publish.publish_id, publish.expiry_seconds, content.topic, content.headers,
                       content.payload);
  const auto [flags, body] = flags_and_body(frame);
  const std::optional<wire::Publish> again = wire::parse_publish(flags, body);
  require(again && again->publish_id == publish.publish_id &&
          again->expiry_seconds == publish.expiry_seconds);
  require(same_content(again->content, content));
}

void check_delivery(const wire::Content& content, const wire::DeliveryStamp& stamp) {
  ByteBuffer frame;
  wire::append_message(frame, 1, stamp, content.encoded, content.has_headers);
  const auto [flags, body] = flags_and_body(frame);
  const std::optional<wire::Message> message = wire::parse_message(flags, body);
  require(message && message->stamp.delivery_id == stamp.delivery_id &&
          same_content(message->content, content));
}

}  // namespace

void run(std::string_view input) {
  const uint8_t flags = take_byte(input);
  if (const std::optional<wire::Publish> publish = wire::parse_publish(flags, input)) {
    check_publish(*publish);
    check_delivery(publish->content, {.delivery_id = publish->publish_id});
  }
  if (const std::optional<wire::Message> message = wire::parse_message(flags, input)) {
    check_delivery(message->content, message->stamp);
  }
}

}  // namespace pssp::fuzz
