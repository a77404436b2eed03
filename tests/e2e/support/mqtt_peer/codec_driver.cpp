// Lets check_codec.js compare the MQTT codec with npm's mqtt-packet.
//
// Each line of the input is a protocol level and a client's packet in hex. Each line of the output is JSON:
// what the codec read, and under "answer" a server's packet in hex that it has made of that.

#include <iostream>

#include "common/base/encoding.h"
#include "common/base/json.h"
#include "common/mqtt/connect.h"
#include "common/mqtt/headers.h"
#include "common/wire/frame.h"

namespace pssp::mqtt {
namespace {

void expect_no(const MaybeFault& fault) {
  if (fault) throw Failure(std::string(fault->text));
}

// Answers with the message as a subscriber would get it, by way of PSSP's headers.
json::Object read_message(Version version, PublishHead head, const MessageProperties& properties,
                          std::string_view payload, ByteBuffer& answer) {
  expect_no(check_topic(head.topic));
  ByteBuffer headers;
  expect_no(append_headers(headers, properties.for_headers));
  ByteBuffer encoded;
  append_properties(encoded, headers.view());
  head.properties = encoded.view();
  head.payload_bytes = payload.size();
  if (properties.expiry_seconds != 0) head.expiry_seconds = properties.expiry_seconds;
  append_publish_head(answer, version, head);
  answer.append(payload);
  return {{"answerBytes", publish_bytes(version, head)}};
}

json::Object read_connect(std::string_view packet, ByteBuffer& answer) {
  Connect connect;
  expect_no(parse_connect(packet, connect));
  const Recipient to{connect.recipient->version};
  append_connack(answer, to,
                 {!connect.clean_start, connect.receive_maximum, connect.recipient->max_packet_bytes,
                  connect.session_expiry_seconds, connect.client_identifier});
  json::Object read{{"keepalive", connect.keep_alive_seconds},
                    {"clientId", connect.client_identifier},
                    {"username", connect.user_name},
                    {"password", to_hex(connect.password)},
                    {"problems", connect.recipient->wants_problem_information}};
  if (const std::optional<ConnectWill>& will = connect.will) {
    const PublishHead head{.topic = will->topic, .qos = will->qos, .retain = will->retain, .packet_id = 1};
    read_message(to.version, head, will->properties, will->payload, answer);
    read.set("willDelay", will->delay_seconds);
  }
  return read;
}

json::Object read_publish(Version version, uint8_t flags, std::string_view body, ByteBuffer& answer) {
  Publish publish;
  expect_no(parse_publish(version, flags, body, publish));
  const PublishHead head{.topic = publish.topic,
                         .qos = publish.qos,
                         .retain = publish.retain,
                         .duplicate = publish.duplicate,
                         .packet_id = publish.packet_id,
                         .subscription_identifier = publish.packet_id * uint32_t{4096}};
  return read_message(version, head, publish.properties, publish.payload, answer)
      .set("alias", publish.topic_alias);
}

json::Object read_filters(Version version, PacketType type, std::string_view body, ByteBuffer& answer) {
  const bool subscribes = type == PacketType::subscribe;
  FilterList list;
  expect_no((subscribes ? parse_subscribe : parse_unsubscribe)(version, body, list));
  json::Array filters;
  std::vector<Reason> reasons;
  for (const auto& [text, parts, options, refusal] : list.filters) {
    filters.emplace_back(json::Array{parts.share_group, parts.filter, options.no_local,
                                     options.retain_as_published, static_cast<int>(options.retain_handling)});
    reasons.push_back(static_cast<Reason>(options.qos));
  }
  (subscribes ? append_suback : append_unsuback)(answer, {version}, list.packet_id, reasons, "why");
  return {{"filters", filters}, {"identifier", list.subscription_identifier}};
}

json::Object read_packet(Version version, std::string_view packet, ByteBuffer& answer) {
  const FixedHeader header = read_fixed_header(packet).value();
  if (header.packet_bytes() != packet.size()) throw Failure("the Remaining Length is misread");
  if (header.type == PacketType::connect) return read_connect(packet, answer);
  expect_no(check_header(version, header));
  const std::string_view body = packet.substr(header.header_bytes);
  if (header.type == PacketType::publish) return read_publish(version, header.flags, body, answer);
  if (header.type == PacketType::subscribe || header.type == PacketType::unsubscribe) {
    return read_filters(version, header.type, body, answer);
  }
  if (header.type == PacketType::disconnect) {
    Disconnect disconnect;
    expect_no(parse_disconnect(version, body, disconnect));
    append_disconnect(answer, {version}, disconnect.reason, disconnect.reason_string);
    return json::Object().set_if("expiry", disconnect.session_expiry_seconds);
  }
  if (header.type == PacketType::pingreq) {
    append_pingresp(answer);
  } else {
    Ack ack;
    expect_no(parse_ack(version, header.type, body, ack));
    append_ack(answer, {version}, header.type, ack.packet_id, ack.reason, ack.reason_string);
  }
  return {};
}

json::Object drive(int level, const std::string& hex) try {
  ByteBuffer answer;
  json::Object read = read_packet(static_cast<Version>(level), from_hex(hex).value(), answer);
  return read.set("answer", to_hex(answer.view()));
} catch (const Failure& failure) {
  return {{"fault", failure.what()}};
}

}  // namespace
}  // namespace pssp::mqtt

int main() {
  int level = 0;
  for (std::string hex; std::cin >> level >> hex;) std::cout << pssp::mqtt::drive(level, hex).dump() << '\n';
}
