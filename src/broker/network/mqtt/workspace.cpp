#include "broker/network/mqtt/workspace.h"

#include <algorithm>

#include "common/mqtt/headers.h"
#include "common/mqtt/text.h"

namespace pssp::network {

const MqttWorkspace::Packets& MqttWorkspace::encode(MessageRun& run, mqtt::Version version,
                                                    uint32_t subscription_identifier) {
  Encoding& encoding = encodings_[version == mqtt::Version::v5 ? 1 : 0];
  Packets& packets = encoding.packets;
  if (encoding.run == run.number() && encoding.subscription_identifier == subscription_identifier) {
    return packets;
  }
  encoding.run = run.number();
  encoding.subscription_identifier = subscription_identifier;
  packets.bytes.clear();
  packets.largest_bytes = 0;
  packets.has_clean_topics = true;

  std::string_view checked_topic;
  run.for_each_message([&](std::string_view encoded, bool has_headers) {
    const wire::Content content = wire::split_content(encoded, has_headers);
    if (content.topic != checked_topic) packets.has_clean_topics &= mqtt::is_clean_string(content.topic);
    checked_topic = content.topic;
    const size_t before = packets.bytes.size();
    mqtt::append_publish_head(
        packets.bytes, version,
        head_for(content, version, run.traits().expiry_seconds, subscription_identifier));
    packets.bytes.append(content.payload);
    packets.largest_bytes = std::max(packets.largest_bytes, packets.bytes.size() - before);
  });
  work_.spend(WorkBudget::cost_of_frames(run.count(), run.bytes()));
  return packets;
}

mqtt::PublishHead MqttWorkspace::head_for(const wire::Content& content, mqtt::Version version,
                                          uint32_t expiry_seconds, uint32_t subscription_identifier) {
  mqtt::PublishHead head{.topic = content.topic,
                         .payload_bytes = content.payload.size(),
                         .subscription_identifier = subscription_identifier};
  if (expiry_seconds != 0) head.expiry_seconds = expiry_seconds;
  if (version == mqtt::Version::v5 && !content.headers.empty()) {
    properties_.clear();
    mqtt::append_properties(properties_, content.headers);
    head.properties = properties_.view();
    work_.spend(WorkBudget::kVisitCost + content.headers.size());
  }
  return head;
}

wire::Content MqttWorkspace::assemble(std::string_view topic, std::string_view headers,
                                      std::string_view payload) {
  content_.clear();
  wire::append_content(content_, topic, headers, payload);
  return wire::split_content(content_.view(), !headers.empty());
}

}  // namespace pssp::network
