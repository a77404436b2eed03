#include "broker/network/mqtt/output.h"

#include "common/mqtt/text.h"

namespace pssp::network {

mqtt::Reason MqttOutput::send(const SharedContent& content, const messages::MqttStamp& stamp,
                              uint32_t identifier, bool has_credit) {
  const wire::Content parts = wire::split_content(content.bytes, content.has_headers);
  // PSSP allows non-characters in a topic, for which an MQTT client may hang up.
  if (!mqtt::is_clean_string(parts.topic)) return mqtt::Reason::topic_name_invalid;
  const mqtt::Version version = recipient_.version;
  mqtt::PublishHead head = parts_.mqtt.head_for(parts, version, stamp.expiry_seconds, identifier);
  head.qos = stamp.qos;
  head.retain = stamp.retain;
  head.duplicate = stamp.dup;
  head.packet_id = stamp.packet_id;
  if (mqtt::publish_bytes(version, head) > recipient_.max_packet_bytes) return mqtt::Reason::packet_too_large;
  queue_.add_message([&](ByteBuffer& out) { mqtt::append_publish_head(out, version, head); }, parts.payload,
                     content.owner, has_credit);
  return mqtt::Reason::success;
}

bool MqttOutput::send_whole(MessageRun& run, uint32_t identifier) {
  // Large payloads are sealed from where they lie, which is quicker than copying them into packets.
  if (run.bytes() / run.count() >= SendQueue::kWorthARecordBytes) return false;
  const MqttWorkspace::Packets& packets = parts_.mqtt.encode(run, recipient_.version, identifier);
  return packets.has_clean_topics && packets.largest_bytes <= recipient_.max_packet_bytes &&
         queue_.add_messages(packets.bytes.view(), run.count());
}

void MqttOutput::send_gap(const json::Object& body) {
  if (!gap_identifier_) return;
  parts_.work.spend(WorkBudget::kJsonCost);
  const std::string payload = body.dump();
  const mqtt::PublishHead head{
      .topic = kGapTopic, .payload_bytes = payload.size(), .subscription_identifier = *gap_identifier_};
  if (mqtt::publish_bytes(recipient_.version, head) > recipient_.max_packet_bytes) return;
  queue_.add_reply([&](ByteBuffer& out) {
    mqtt::append_publish_head(out, recipient_.version, head);
    out.append(payload);
  });
}

}  // namespace pssp::network
