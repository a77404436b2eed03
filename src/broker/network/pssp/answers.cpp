#include "broker/network/pssp/answers.h"

#include "broker/network/refusals.h"

namespace pssp::network {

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
  body.set_if("untilOffset", event.until_offset);
  if (event.group)
    body.set("shareGroup", event.group->name).set("ackTimeoutSeconds", event.group->ack_timeout.count());
  return body;
}

json::Object gap_body(const messages::Gap& event) {
  return {{"subscriptionId", event.subscription_id},
          {"reason", to_string(event.reason)},
          {"messages", event.messages},
          {"throughOffset", event.through_offset}};
}

}  // namespace pssp::network
