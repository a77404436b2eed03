#include "broker/network/mqtt/session.h"

#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::network {

using mqtt::PacketType;

MqttSession::MqttSession(messages::Terms terms, const messages::MqttTerms& mqtt_terms, SessionParts& parts,
                         SessionHost& host, Instant now)
    : Session(std::move(terms), parts, host, now),
      output_(mqtt_terms, parts, send_queue()),
      publishes_(Session::terms(), parts, publisher(), output_),
      subscriptions_(Session::terms(), parts, routes(), output_),
      is_lasting_(mqtt_terms.session_expiry_seconds > 0) {}

void MqttSession::greet(std::string_view connack) {
  connack_.append(connack);
  parts().storage.add_command(id(), messages::MqttBegin{});
}

Session::Reading MqttSession::read(std::span<char> input, Instant now) {
  if (is_open() && !is_greeted()) return {.obstacle = Obstacle::greeting};
  WorkBudget& work = parts().work;
  Reading reading;
  while (is_open()) {
    const std::span<char> rest = input.subspan(reading.handled_bytes);
    const std::optional<mqtt::FixedHeader> header = mqtt::read_fixed_header({rest.data(), rest.size()});
    if (!header) break;
    close_if(check_header(*header));
    if (!is_open()) break;
    // This is asked before the body is waited for, so that the body waits in the kernel instead.
    reading.obstacle = obstacle_to(*header, now);
    if (reading.obstacle != Obstacle::none) break;
    const size_t packet_bytes = header->packet_bytes();
    if (rest.size() < packet_bytes) {
      reading.incomplete_bytes = packet_bytes;
      break;
    }
    const std::span<char> body = rest.subspan(header->header_bytes, header->body_bytes);
    work.spend(WorkBudget::cost_of_frames(1, packet_bytes));
    if (header->type == PacketType::publish) {
      close_if(publishes_.on_publish(*header, body, now));
    } else {
      reading.obstacle = handle_other(header->type, {body.data(), body.size()}, now);
      if (reading.obstacle != Obstacle::none) break;
    }
    reading.handled_bytes += packet_bytes;
  }
  return reading;
}

inline MaybeClosing MqttSession::check_header(const mqtt::FixedHeader& header) const {
  if (const mqtt::MaybeFault fault = mqtt::check_header(output_.recipient().version, header)) {
    return close_for(*fault);
  }
  if (header.packet_bytes() > terms().max_payload_bytes) return refuse_size(header);
  if (header.type == PacketType::publish && publishes_.exceeds_receive_maximum(header.flags)) {
    return close_for(mqtt::Fault{mqtt::Reason::receive_maximum_exceeded,
                                 "more publishes are unanswered than the Receive Maximum allows"});
  }
  return nullptr;
}

MaybeClosing MqttSession::refuse_size(const mqtt::FixedHeader& header) const {
  return close_for(wire::make_error(
      wire::code::kFrameTooLarge, concat("a packet has ", header.packet_bytes(), " bytes, and the limit is ",
                                         terms().max_payload_bytes)));
}

// Publishes and commands take different ways to the persistence thread, and QoS 0 takes neither. So a publish
// waits for the SUBSCRIBEs before it, and a change of subscriptions for the publishes before it. A client
// that waits for no answer then sees its packets take effect in the order in which it sent them.
inline Obstacle MqttSession::obstacle_to(const mqtt::FixedHeader& header, Instant now) {
  if (const Obstacle obstacle = obstacle_to_any_frame(); obstacle != Obstacle::none) return obstacle;
  switch (header.type) {
    case PacketType::publish:
      if (subscriptions_.awaits_suback()) return Obstacle::answers;
      return publisher().obstacle_to({.frame_bytes = header.packet_bytes(),
                                      .is_stored = (header.flags & mqtt::publish_flag::kQosMask) != 0,
                                      .retain = (header.flags & mqtt::publish_flag::kRetain) != 0},
                                     *this, now);
    case PacketType::pubrec:
      return unanswered_pubrecs_ < kMaxUnansweredPubrecs ? obstacle_to_command() : Obstacle::answers;
    case PacketType::pubrel:
      return publisher().obstacle_to_queueing();
    case PacketType::pingreq:
    case PacketType::disconnect:
      return Obstacle::none;
    case PacketType::subscribe:
    case PacketType::unsubscribe:
      if (publisher().awaits_answers() || !subscriptions_.takes_packet()) return Obstacle::answers;
      return obstacle_to_command();
    default:
      return obstacle_to_command();
  }
}

Obstacle MqttSession::handle_other(PacketType type, std::string_view body, Instant now) {
  publisher().end_stretch();
  switch (type) {
    case PacketType::subscribe:
    case PacketType::unsubscribe:
      return handle_filters(type, body, now);
    case PacketType::pingreq:
      send_queue().add_reply(mqtt::append_pingresp);
      break;
    case PacketType::disconnect:
      handle_disconnect(body);
      break;
    default:
      handle_ack(type, body, now);
  }
  return Obstacle::none;
}

Obstacle MqttSession::handle_filters(PacketType type, std::string_view body, Instant now) {
  const bool is_subscribe = type == PacketType::subscribe;
  const auto parse = is_subscribe ? mqtt::parse_subscribe : mqtt::parse_unsubscribe;
  mqtt::FilterList packet;
  if (const mqtt::MaybeFault fault = parse(output_.recipient().version, body, packet)) {
    close(*close_for(*fault));
    return Obstacle::none;
  }
  parts().work.spend((WorkBudget::kJsonCost * packet.filters.size()) + body.size());
  if (subscriptions_.has_pending(packet)) return Obstacle::answers;
  is_subscribe ? subscriptions_.on_subscribe(packet, now) : subscriptions_.on_unsubscribe(packet);
  return Obstacle::none;
}

void MqttSession::handle_ack(PacketType type, std::string_view body, Instant now) {
  using Kind = messages::MqttAnswer::Kind;
  mqtt::Ack ack;
  if (const mqtt::MaybeFault fault = mqtt::parse_ack(output_.recipient().version, type, body, ack)) {
    return close(*close_for(*fault));
  }
  if (type == PacketType::pubrel) return publishes_.on_release(ack.packet_id, now);
  if (type == PacketType::pubrec && !mqtt::is_failure(ack.reason)) ++unanswered_pubrecs_;
  const Kind kind = type == PacketType::puback   ? Kind::puback
                    : type == PacketType::pubrec ? Kind::pubrec
                                                 : Kind::pubcomp;
  parts().storage.add_command(id(),
                              messages::MqttAnswer{kind, static_cast<uint8_t>(ack.reason), ack.packet_id});
}

void MqttSession::handle_disconnect(std::string_view body) {
  mqtt::Disconnect packet;
  mqtt::MaybeFault fault = mqtt::parse_disconnect(output_.recipient().version, body, packet);
  if (!fault && !is_lasting_ && packet.session_expiry_seconds.value_or(0) > 0) {
    fault = mqtt::protocol_error("DISCONNECT may not raise a Session Expiry Interval of 0");
  }
  if (fault) return close(*close_for(*fault));
  const bool is_normal = packet.reason == mqtt::Reason::success;
  parts().storage.add_command(id(), messages::MqttDisconnect{!is_normal, packet.session_expiry_seconds});
  has_withdrawn_will_ = is_normal;
  const auto code = static_cast<uint8_t>(packet.reason);
  end(messages::reason::kDisconnect, is_normal ? "" : concat("reason code ", unsigned{code}), true);
}

void MqttSession::close(const MqttClosing& closing) {
  closing_reason_ = closing.reason;
  fail_after_answers(closing.error);
}

void MqttSession::tell(const messages::Event& event, const messages::EventBatch& batch, Instant now) {
  using namespace messages;
  const auto reason_if = [](bool is_known) {
    return is_known ? mqtt::Reason::success : mqtt::Reason::packet_identifier_not_found;
  };
  // A session that is ending still answers its publishes.
  std::visit(Overloaded{
                 [&](const PublishesStored& e) {
                   publishes_.on_stored(std::span(batch.receipts).subspan(e.first, e.count));
                 },
                 [&](const PublishRefused& e) { on_publish_refused(e, now); },
                 [&](const MqttCompleted& e) {
                   output_.send_ack(PacketType::pubcomp, e.packet_id, reason_if(e.was_known));
                 },
                 [](const auto&) {},
             },
             event.what);
  if (!is_open()) return;
  std::visit(Overloaded{
                 [&](const Deliveries& range) { subscriptions_.on_deliveries(range, batch); },
                 [&](const MqttRelease& e) {
                   // A session that is resumed also gets PUBRELs that answer nothing on this connection.
                   if (unanswered_pubrecs_ > 0) --unanswered_pubrecs_;
                   output_.send_ack(PacketType::pubrel, e.packet_id, reason_if(e.is_known));
                 },
                 [&](const MqttBegun& e) { on_begun(e); },
                 [&](const MqttSubscribed& e) { subscriptions_.on_subscribed(e, now); },
                 [&](const MqttUnsubscribed&) { subscriptions_.on_unsubscribed(); },
                 [&](const Gap& gap) { subscriptions_.on_gap(gap); },
                 [&](const Dropped& e) { subscriptions_.on_dropped(e.subscription_id); },
                 [&](const Refused& e) { on_subscription_ended(e); },
                 [](const auto&) {},
             },
             event.what);
}

void MqttSession::on_begun(const messages::MqttBegun& event) {
  // Session Present is the first byte of CONNACK's body.
  const std::optional<mqtt::FixedHeader> header = mqtt::read_fixed_header(connack_.view());
  PSSP_CHECK(header.has_value());
  connack_.data()[header->header_bytes] = event.is_session_present ? 1 : 0;
  send_queue().add_reply([&](ByteBuffer& out) { out.append(connack_.view()); });
  connack_ = {};
  subscriptions_.resume(*event.subscriptions);
  // The grants may have changed since the persistence thread looked at them.
  end_revoked_subscriptions();
}

void MqttSession::on_publish_refused(const messages::PublishRefused& event, Instant now) {
  const std::optional<wire::Error> error = publishes_.on_refused(event, now);
  if (!error) return;
  cut(*error);
  // Even if the session was ending already, no later publish may be acknowledged.
  finish(&*error);
}

// MQTT has no way to tell a client that one subscription has ended.
void MqttSession::on_subscription_ended(const messages::Refused& event) {
  if (!subscriptions_.is_wanted(event.subscription_id)) return;
  event.error->code == wire::code::kAckTimeout ? fail_after_answers(*event.error) : wind_down(*event.error);
}

void MqttSession::end_revoked_subscriptions() {
  if (const std::optional<wire::Error> refusal = subscriptions_.find_revoked()) return wind_down(*refusal);
  subscriptions_.follow_grants();
}

void MqttSession::say_farewell(const wire::Error& error) {
  send_queue().add_reply([&](ByteBuffer& out) {
    const mqtt::Recipient& client = output_.recipient();
    if (!is_greeted()) {
      return mqtt::append_connack(out, client, mqtt::reason_for(PacketType::connack, error.code),
                                  error.message);
    }
    const mqtt::Reason reason =
        closing_reason_.value_or(mqtt::reason_for(PacketType::disconnect, error.code));
    mqtt::append_disconnect(out, client, reason, error.message);
  });
}

}  // namespace pssp::network
