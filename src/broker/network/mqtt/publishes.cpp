#include "broker/network/mqtt/publishes.h"

#include "broker/network/refusals.h"
#include "common/base/text.h"
#include "common/mqtt/headers.h"
#include "common/wire/topic.h"

namespace pssp::network {
namespace {

// What the answer to a PUBLISH has to know. It travels in the low bits of the publishId, which comes back
// with the answer, so the core keeps no list of them.
struct AnswerNote {
  uint16_t packet_id;
  bool is_qos_2;
  bool holds_quota;  // It is among `unanswered_at_qos_1_`.

  uint64_t to_publish_id(uint64_t serial) const {
    return serial << 18 | uint64_t{holds_quota} << 17 | uint64_t{is_qos_2} << 16 | packet_id;
  }
  static AnswerNote from(uint64_t publish_id) {
    return {static_cast<uint16_t>(publish_id), (publish_id >> 16 & 1) != 0, (publish_id >> 17 & 1) != 0};
  }
  mqtt::PacketType answer() const { return is_qos_2 ? mqtt::PacketType::pubrec : mqtt::PacketType::puback; }
};

// A PUBLISH begins with the topic and ends with the payload, as content does. Moving the topic up over what
// lies between them saves copying the payload.
wire::Content close_up(const mqtt::Publish& publish, std::span<char> body) {
  const size_t head_bytes = sizeof(uint16_t) + publish.topic.size();
  const std::span<char> content = body.last(head_bytes + publish.payload.size());
  if (content.data() != body.data()) std::memmove(content.data(), body.data(), head_bytes);
  return {.encoded = {content.data(), content.size()},
          .topic = {content.data() + sizeof(uint16_t), publish.topic.size()},
          .payload = publish.payload};
}

}  // namespace

// This is flattened, since the calls on its path cost more than the work. What is rare is marked noinline.
[[gnu::flatten]] MaybeClosing MqttPublishes::on_publish(const mqtt::FixedHeader& header, std::span<char> body,
                                                        Instant now) {
  mqtt::Publish publish;
  if (const mqtt::MaybeFault fault = mqtt::parse_publish(output_.recipient().version, header.flags,
                                                         {body.data(), body.size()}, publish)) {
    return close_for(*fault);
  }
  publisher_.count(header.packet_bytes());
  if (publish.topic_alias != 0 || !publish.properties.for_headers.empty()) {
    return assemble_and_submit(publish, header.flags, now);
  }
  return submit(publish, header.flags, close_up(publish, body), messages::Verdict::permitted, now);
}

MaybeClosing MqttPublishes::assemble_and_submit(mqtt::Publish& publish, uint8_t flags, Instant now) {
  using messages::Verdict;
  if (publish.topic_alias != 0) {
    if (const mqtt::MaybeFault fault = apply_alias(publish)) return close_for(*fault);
    if (!(*aliases_)[publish.topic_alias - 1].is_valid) {
      return refuse(publish, flags, publish.topic, Verdict::invalid_topic, now);
    }
  }
  MqttWorkspace& workspace = parts_.mqtt;
  ByteBuffer& headers = workspace.begin_headers();
  const bool has_bad_header = mqtt::append_headers(headers, publish.properties.for_headers).has_value();
  if (has_bad_header) headers.clear();
  const wire::Content content = workspace.assemble(publish.topic, headers.view(), publish.payload);
  parts_.work.spend(WorkBudget::cost_of_frames(1, content.encoded.size()));
  MaybeClosing closing =
      submit(publish, flags, content, has_bad_header ? Verdict::reserved_header : Verdict::permitted, now);
  publisher_.forget_bytes();
  workspace.tidy();
  return closing;
}

mqtt::MaybeFault MqttPublishes::apply_alias(mqtt::Publish& publish) {
  if (!aliases_) aliases_ = std::make_unique<Aliases>();
  Alias& alias = (*aliases_)[publish.topic_alias - 1];
  if (publish.topic.empty()) {
    if (alias.topic.empty()) return mqtt::protocol_error("the Topic Alias has not been given a topic");
    publish.topic = alias.topic;
    return std::nullopt;
  }
  const mqtt::MaybeFault fault = mqtt::check_topic(publish.topic);
  if (fault && fault->reason != mqtt::Reason::topic_name_invalid) return fault;
  alias.topic = publish.topic.substr(0, wire::kMaxTopicBytes);
  alias.is_valid = !fault;
  return std::nullopt;
}

MaybeClosing MqttPublishes::submit(const mqtt::Publish& publish, uint8_t flags, const wire::Content& content,
                                   messages::Verdict verdict, Instant now) {
  using messages::Verdict;
  if (!publisher_.has_permitted(content.topic)) {
    if (const mqtt::MaybeFault fault = mqtt::check_topic(content.topic)) {
      if (fault->reason != mqtt::Reason::topic_name_invalid) return close_for(*fault);
      verdict = Verdict::invalid_topic;
    } else if (!publisher_.permits(content.topic)) {
      verdict = Verdict::not_authorized;
    }
  }
  if (verdict != Verdict::permitted) return refuse(publish, flags, content.topic, verdict, now);
  if (publish.qos == 0) {
    publisher_.publish_live(content, {output_.origin(), publish.properties.expiry_seconds}, publish.retain,
                            now);
  } else {
    queue(publish, flags, content, verdict, now);
  }
  return nullptr;
}

MaybeClosing MqttPublishes::refuse(const mqtt::Publish& publish, uint8_t flags, std::string_view topic,
                                   messages::Verdict verdict, Instant now) {
  if (publish.qos == 0) {
    publisher_.refuse_live(verdict, topic, now);
    return nullptr;
  }
  wire::Error error = error_for(verdict);
  publisher_.note_refusal(error, topic, now);
  if (output_.is_v5()) {
    // The refusal has to wait for the answers to earlier publishes, so it takes their way.
    queue(publish, flags, {}, verdict, now);
    return nullptr;
  }
  // A 3.1.1 client learns nothing, and may resend for ever, so the operator has to be told what it sends.
  error.message = concat(error.message, ": ", topic.substr(0, wire::kMaxTopicBytes));
  return close_for(std::move(error));
}

void MqttPublishes::queue(const mqtt::Publish& publish, uint8_t flags, const wire::Content& content,
                          messages::Verdict verdict, Instant now) {
  const bool is_qos_2 = publish.qos == 2;
  const AnswerNote note{publish.packet_id, is_qos_2, !is_qos_2 && takes_quota(flags)};
  if (note.holds_quota) ++unanswered_at_qos_1_;
  if (is_qos_2 && output_.is_v5()) unreleased_.insert(publish.packet_id);
  publisher_.queue({.session = terms_.session,
                    .publish_id = note.to_publish_id(publisher_.queued() + 1),
                    .expiry_seconds = publish.properties.expiry_seconds,
                    .content_bytes = static_cast<uint32_t>(content.encoded.size()),
                    .verdict = verdict,
                    .has_headers = content.has_headers,
                    .retain = publish.retain,
                    .kind = is_qos_2 ? messages::PublishKind::stored_once : messages::PublishKind::stored,
                    .packet_id = publish.packet_id},
                   content.encoded, now);
}

void MqttPublishes::on_release(uint16_t packet_id, Instant now) {
  unreleased_.erase(packet_id);
  publisher_.queue({.session = terms_.session,
                    .verdict = messages::Verdict::permitted,
                    .kind = messages::PublishKind::release,
                    .packet_id = packet_id},
                   {}, now);
}

void MqttPublishes::on_stored(std::span<const messages::Receipt> receipts) {
  output_.queue().add_reply([&](ByteBuffer& out) {
    for (const messages::Receipt& receipt : receipts) {
      const AnswerNote note = AnswerNote::from(receipt.publish_id);
      if (note.holds_quota) --unanswered_at_qos_1_;
      mqtt::append_ack(out, output_.recipient(), note.answer(), note.packet_id);
    }
  });
}

std::optional<wire::Error> MqttPublishes::on_refused(const messages::PublishRefused& event, Instant now) {
  if (event.publish_id == 0) {
    publisher_.refuse_live(event.verdict, {}, now);
    return std::nullopt;
  }
  wire::Error error = error_for(event.verdict, event.limit);
  parts_.work.spend(WorkBudget::kJsonCost);
  if (!is_found_by_core(event.verdict)) parts_.tenants.note_refusal(*terms_.principal, error, {}, now);
  // A failing PUBACK would end the client's retries, although there may be room later.
  if (!output_.is_v5() || error.code == wire::code::kStorageFull) return error;
  const AnswerNote note = AnswerNote::from(event.publish_id);
  if (note.holds_quota) --unanswered_at_qos_1_;
  if (note.is_qos_2) unreleased_.erase(note.packet_id);
  output_.send_ack(note.answer(), note.packet_id, mqtt::reason_for(note.answer(), error.code), error.message);
  return std::nullopt;
}

wire::Error MqttPublishes::error_for(messages::Verdict verdict, uint32_t limit) const {
  wire::Error error = publish_error(verdict, *terms_.principal, limit);
  if (verdict == messages::Verdict::reserved_header) {
    error.message =
        "properties may take 8 KiB, and a User Property's name 255 bytes, which may not be pssp-... or that "
        "of "
        "a header that stands for a property";
  }
  return error;
}

}  // namespace pssp::network
