#include "broker/control/login/mqtt_dialogue.h"

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/crypto/primitives.h"
#include "common/mqtt/headers.h"
#include "common/mqtt/refusals.h"
#include "common/wire/frame.h"
#include "common/wire/topic.h"

namespace pssp::control {
namespace {

// With its prefix, an assigned identifier has the 23 bytes that every MQTT program must take.
constexpr size_t kAssignedRandomBytes = 9;

// A client's text that is no name is not looked up, and stays out of the log.
std::string name_or_empty(std::string_view text) {
  return std::string(wire::is_valid_name(text) ? text : std::string_view());
}

Credentials credentials_of(const mqtt::Connect& connect) {
  const size_t slash = connect.user_name.find('/');
  if (slash != std::string_view::npos) {
    return {.client_id = name_or_empty(connect.user_name.substr(0, slash)),
            .username = name_or_empty(connect.user_name.substr(slash + 1)),
            .password = std::string(connect.password)};
  }
  const std::string username = name_or_empty(connect.user_name);
  const bool may_be_client_id =
      wire::is_valid_name(connect.client_identifier) && connect.client_identifier != username;
  return {.client_id = may_be_client_id ? std::string(connect.client_identifier) : username,
          .other_client_id = may_be_client_id ? username : "",
          .username = username,
          .password = std::string(connect.password)};
}

uint64_t origin_of(std::string_view client_id, std::string_view client_identifier) {
  const crypto::Digest digest = crypto::sha256(concat(client_id, '/', client_identifier));
  return std::max<uint64_t>(load_be<uint64_t>(as_view(digest).data()), 1);
}

std::optional<wire::Error> check_will(const messages::Will& will, const auth::Principal& principal,
                                      const config::Limits& limits) {
  const wire::Content content = *wire::parse_content(will.content, will.has_headers);
  size_t likely_filter = 0;
  if (wire::is_broker_topic(content.topic) ||
      !auth::PackedPrincipal(principal).may_publish(content.topic, likely_filter)) {
    return wire::make_error(wire::code::kPublishNotAuthorized,
                            concat("no publish filter allows the will's topic ", content.topic));
  }
  if (content.payload.size() > limits.max_payload_bytes) {
    return wire::make_error(wire::code::kLimitExceeded,
                            concat("a will's payload may have ", limits.max_payload_bytes, " bytes"));
  }
  return std::nullopt;
}

}  // namespace

std::optional<wire::OrError<Credentials>> MqttDialogue::read_connect(ByteBuffer& opened) {
  mqtt::Connect connect;
  mqtt::MaybeFault fault = mqtt::parse_connect(opened.view(), connect);
  recipient_ = connect.recipient;
  if (!fault && connect.packet_bytes == 0) return std::nullopt;
  if (!fault) fault = keep(connect);
  if (fault) return refuse(*fault);
  Credentials credentials = credentials_of(connect);
  crypto::wipe(opened.data(), connect.packet_bytes);
  opened.consume(connect.packet_bytes);
  return credentials;
}

mqtt::MaybeFault MqttDialogue::keep(const mqtt::Connect& connect) {
  keep_alive_seconds_ = connect.keep_alive_seconds;
  has_assigned_identifier_ = connect.client_identifier.empty();
  terms_ = {.recipient = *connect.recipient,
            .client_identifier = has_assigned_identifier_
                                     ? "auto-" + to_hex(crypto::random_bytes(kAssignedRandomBytes))
                                     : std::string(connect.client_identifier),
            .clean_start = connect.clean_start,
            .session_expiry_seconds = connect.session_expiry_seconds,
            .window = connect.receive_maximum};
  if (connect.user_name.empty()) {
    return mqtt::Fault{mqtt::Reason::bad_user_name_or_password, "a User Name and a Password are needed"};
  }
  if (!connect.will) return std::nullopt;
  const mqtt::ConnectWill& will = *connect.will;
  ByteBuffer headers;
  if (const mqtt::MaybeFault fault = mqtt::append_headers(headers, will.properties.for_headers)) return fault;
  ByteBuffer content;
  wire::append_content(content, will.topic, headers.view(), will.payload);
  will_ = {.content = std::string(content.view()),
           .has_headers = !headers.empty(),
           .qos = will.qos,
           .retain = will.retain,
           .expiry_seconds = will.properties.expiry_seconds,
           .delay_seconds = will.delay_seconds};
  return std::nullopt;
}

wire::Error MqttDialogue::refuse(const mqtt::Fault& fault) {
  reason_ = fault.reason;
  return wire::make_error(mqtt::code_for(fault.reason), std::string(fault.text));
}

std::optional<wire::Error> MqttDialogue::complete_admit(messages::Admit& admit,
                                                        const config::Config& config) {
  if (will_) {
    if (std::optional<wire::Error> error = check_will(*will_, *admit.verified, config.limits)) return error;
  }
  const config::Seconds longest = config.retention.unused_cursor;
  has_cut_expiry_ = config::Seconds(terms_.session_expiry_seconds) > longest;
  if (has_cut_expiry_) terms_.session_expiry_seconds = static_cast<uint32_t>(longest.count());
  terms_.window = static_cast<uint16_t>(std::min<uint32_t>(terms_.window, config.mqtt.max_inflight));
  terms_.group_window = static_cast<uint16_t>(config.mqtt.max_inflight_in_group);
  terms_.origin = origin_of(admit.verified->client_id, terms_.client_identifier);
  // The size of a CONNACK does not depend on the limits that it announces.
  if (ByteBuffer trial; !append_welcome(trial, {})) {
    return refuse(
        {mqtt::Reason::implementation_specific_error, "the Maximum Packet Size is too small for CONNACK"});
  }
  admit.mqtt = {terms_, std::move(will_)};
  return std::nullopt;
}

void MqttDialogue::complete_adopt(messages::Adopt& adopt, std::optional<uint64_t> /*last_publish_id*/) {
  adopt.terms.keep_alive = std::chrono::seconds(keep_alive_seconds_);
  adopt.mqtt = terms_;
  append_welcome(adopt.greeting, adopt.terms);
}

bool MqttDialogue::append_welcome(ByteBuffer& out, const messages::Terms& terms) const {
  mqtt::Welcome welcome{
      .receive_maximum = static_cast<uint16_t>(std::min<uint32_t>(terms.max_unacked_publishes, UINT16_MAX)),
      .max_packet_bytes = terms.max_payload_bytes};
  if (has_cut_expiry_) welcome.session_expiry_seconds = terms_.session_expiry_seconds;
  if (has_assigned_identifier_) welcome.assigned_client_identifier = terms_.client_identifier;
  return mqtt::append_connack(out, terms_.recipient, welcome);
}

void MqttDialogue::append_refusal(ByteBuffer& out, const wire::Error& error) const {
  // A CONNACK answers a CONNECT, and a client that has run out of time has not finished one.
  if (!recipient_ || error.code == wire::code::kAuthenticationTimeout) return;
  const mqtt::Reason reason = reason_.value_or(mqtt::reason_for(mqtt::PacketType::connack, error.code));
  mqtt::append_connack(out, *recipient_, reason, error.message);
}

void MqttDialogue::describe(json::Object& fields) const {
  if (!terms_.client_identifier.empty()) fields.set("client_identifier", terms_.client_identifier);
}

}  // namespace pssp::control
