#include "broker/network/pssp/answers.h"

#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::network {

wire::Error publish_error(messages::Verdict verdict, const auth::Principal& publisher, uint32_t limit) {
  namespace code = wire::code;
  using messages::Verdict;
  switch (verdict) {
    case Verdict::invalid_topic:
      return wire::make_error(code::kInvalidTopic, concat("a topic is ", wire::kTopicRule));
    case Verdict::not_authorized:
      return wire::make_error(code::kPublishNotAuthorized,
                              concat("no publish filter of ", publisher.client_id, " matches the topic"));
    case Verdict::reserved_header:
      return wire::make_error(
          code::kInvalidRequest,
          concat("header names that start with ", wire::kReservedHeaderPrefix, " belong to the broker"));
    case Verdict::too_many_topics:
      return wire::make_error(code::kLimitExceeded,
                              concat("the broker has reached limits.max_topics (", limit, ')'));
    case Verdict::too_many_topics_for_device:
      return wire::make_error(
          code::kLimitExceeded,
          concat(publisher.client_id, " has reached limits.max_topics_per_device (", limit, ')'));
    case Verdict::log_full:
      return wire::make_error(code::kStorageFull,
                              "retention.max_bytes is reached, and a group is owed the oldest messages");
    case Verdict::disk_full:
    case Verdict::permitted:
      break;
  }
  PSSP_CHECK(verdict == Verdict::disk_full);
  return wire::make_error(code::kStorageFull, "the broker's disk is full");
}

void append_pubacks(ByteBuffer& out, std::span<const messages::Receipt> receipts) {
  constexpr size_t kMaxReceiptsPerFrame = 4096;
  while (!receipts.empty()) {
    const size_t count = std::min(receipts.size(), kMaxReceiptsPerFrame);
    char* at = wire::begin_frame(out, wire::FrameType::puback, 0, count * 2 * sizeof(uint64_t));
    for (const messages::Receipt& receipt : receipts.first(count))
      at = store_be(store_be(at, receipt.publish_id), receipt.sequence);
    receipts = receipts.subspan(count);
  }
}

json::Object suback_body(const messages::Subscribed& event) {
  json::Object body{{"subscriptionId", event.subscription_id},
                    {"qos", int{event.qos}},
                    {"mode", event.group ? "shared" : "broadcast"},
                    {"resumed", event.resumed}};
  if (event.group)
    body.set("shareGroup", event.group->name).set("ackTimeoutSeconds", event.group->ack_timeout.count());
  return body;
}

json::Object gap_body(const messages::Gap& event) {
  return {{"subscriptionId", event.subscription_id},
          {"reason", event.reason == messages::Gap::Reason::damaged ? "damaged" : "retention"},
          {"messages", event.messages},
          {"throughOffset", event.through_offset}};
}

}  // namespace pssp::network
