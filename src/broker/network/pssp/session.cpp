#include "broker/network/pssp/session.h"

#include "broker/network/pssp/answers.h"
#include "broker/network/pssp/client_frames.h"
#include "broker/network/pssp/protocol_violation.h"
#include "broker/network/refusals.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::network {

using messages::Verdict;
using wire::FrameType;
namespace code = wire::code;

PsspSession::PsspSession(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now)
    : Session(std::move(terms), parts, host, now), subscriptions_(Session::terms(), parts, routes()) {}

void PsspSession::greet(std::string_view connack) {
  send_queue().add_reply([&](ByteBuffer& out) { out.append(connack); });
}

Session::Reading PsspSession::read(std::span<char> input, Instant now) {
  WorkBudget& work = parts().work;
  std::string_view rest(input.data(), input.size());
  Obstacle obstacle = Obstacle::none;
  size_t incomplete_bytes = 0;
  while (is_open() && rest.size() >= wire::kFrameHeaderBytes) {
    const wire::FrameHeader header = wire::read_frame_header(rest.data());
    if (!check_header(header)) break;
    // This is asked before the body is waited for, so that the body waits in the kernel instead.
    obstacle = obstacle_to(header, now);
    if (obstacle != Obstacle::none) break;
    const size_t frame_bytes = wire::kFrameHeaderBytes + header.body_bytes;
    if (rest.size() < frame_bytes) {
      incomplete_bytes = frame_bytes;
      break;
    }
    const std::string_view body(rest.data() + wire::kFrameHeaderBytes, header.body_bytes);
    rest.remove_prefix(frame_bytes);
    work.spend(WorkBudget::cost_of_frames(1, frame_bytes));
    header.type == FrameType::publish ? handle_publish(header.flags, body, now)
                                      : handle_other(header, body, now);
  }
  return {input.size() - rest.size(), obstacle, incomplete_bytes};
}

inline bool PsspSession::check_header(const wire::FrameHeader& header) {
  const std::optional<FrameRule> rule = rule_for(header.type, terms().max_payload_bytes);
  if (rule && header.body_bytes <= rule->max_body_bytes && (header.flags & ~rule->allowed_flags) == 0)
    return true;
  refuse_header(header);
  return false;
}

void PsspSession::refuse_header(wire::FrameHeader header) {
  const std::optional<FrameRule> rule = rule_for(header.type, terms().max_payload_bytes);
  if (!rule) {
    fail(code::kProtocolError,
         concat("frame type ", static_cast<unsigned>(header.type), " is unknown or out of turn"));
  } else if (header.body_bytes > rule->max_body_bytes) {
    fail(code::kFrameTooLarge,
         concat(rule->name, " has ", header.body_bytes, " bytes, and the limit is ", rule->max_body_bytes));
  } else {
    fail(code::kProtocolError, concat(rule->name, " has an unknown flag"));
  }
}

inline Obstacle PsspSession::obstacle_to(const wire::FrameHeader& header, Instant now) {
  if (const Obstacle obstacle = obstacle_to_any_frame(); obstacle != Obstacle::none) return obstacle;
  switch (header.type) {
    case FrameType::publish:
      return publisher().obstacle_to({.frame_bytes = wire::kFrameHeaderBytes + header.body_bytes,
                                      .is_stored = (header.flags & wire::flag::kQos1) != 0,
                                      .retain = (header.flags & wire::flag::kRetained) != 0},
                                     *this, now);
    case FrameType::ping:
    case FrameType::disconnect:
      return Obstacle::none;
    case FrameType::subscribe:
      if (!subscriptions_.takes_subscribe()) return Obstacle::answers;
      break;
    case FrameType::request:
      if (pending_requests_ >= kMaxPendingRequests) return Obstacle::answers;
      break;
    default:
      break;
  }
  return obstacle_to_command();
}

// This is flattened, since the calls on its path cost more than the work. What is rare is marked noinline.
[[gnu::flatten]] void PsspSession::handle_publish(uint8_t flags, std::string_view body, Instant now) {
  const std::optional<wire::Publish> publish = wire::parse_publish(flags, body);
  if (!publish) return refuse_malformed_publish();
  const size_t payload_bytes = publish->content.payload.size();
  if (payload_bytes > terms().max_payload_bytes) return refuse_payload(payload_bytes);
  publisher().count(wire::kFrameHeaderBytes + body.size());
  const Verdict verdict = judge(*publish);
  const bool permitted = verdict == Verdict::permitted;
  if (!permitted) refuse_publish(publish->publish_id, verdict, publish->content.topic, now);
  if (publish->publish_id == 0) {
    if (permitted) publisher().publish_live(publish->content, {}, publish->retain, now);
    return;
  }
  const std::string_view content = permitted ? publish->content.encoded : std::string_view();
  publisher().queue(
      {id(), publish->publish_id, publish->expiry_seconds, static_cast<uint32_t>(content.size()), verdict,
       publish->content.has_headers, publish->retain},
      content, now);
}

inline Verdict PsspSession::judge(const wire::Publish& publish) {
  const std::string_view topic = publish.content.topic;
  const bool is_known = publisher().has_permitted(topic);
  if (!is_known && !wire::is_valid_topic(topic)) return Verdict::invalid_topic;
  if (publish.has_reserved_header) return Verdict::reserved_header;
  return is_known || publisher().permits(topic) ? Verdict::permitted : Verdict::not_authorized;
}

// At QoS 1 the client is told later, when the persistence thread has passed the verdict back.
void PsspSession::refuse_publish(uint64_t publish_id, Verdict verdict, std::string_view topic, Instant now) {
  if (publish_id != 0)
    return publisher().note_refusal(publish_error(verdict, *terms().principal), topic, now);
  std::optional<wire::Error> error = publisher().refuse_live(verdict, topic, now);
  if (!error) return;
  error->topic = topic.substr(0, wire::kMaxTopicBytes);
  send_queue().add_error(*error, wire::Severity::non_fatal);
}

void PsspSession::refuse_malformed_publish() {
  fail(code::kProtocolError, "PUBLISH is malformed");
}

void PsspSession::refuse_payload(size_t bytes) {
  fail(code::kFrameTooLarge,
       concat("the payload has ", bytes, " bytes, and maxPayloadBytes is ", terms().max_payload_bytes));
}

void PsspSession::handle_other(const wire::FrameHeader& header, std::string_view body, Instant now) {
  publisher().end_stretch();
  try {
    switch (header.type) {
      case FrameType::msgack:
        return subscriptions_.on_ack(body);
      case FrameType::msgnack:
        return subscriptions_.on_nack(body, header.flags);
      case FrameType::msgwait:
        return subscriptions_.on_wait(body);
      case FrameType::subscribe:
        parts().work.spend(WorkBudget::kJsonCost + body.size());
        return subscriptions_.on_subscribe(body, now);
      case FrameType::unsubscribe:
        parts().work.spend(WorkBudget::kJsonCost + body.size());
        return subscriptions_.on_unsubscribe(body);
      case FrameType::request:
        parts().work.spend(WorkBudget::kJsonCost + body.size());
        parts().storage.add_command(
            id(), messages::Request{std::make_unique<wire::Request>(wire::parse_request(body))});
        ++pending_requests_;
        return;
      case FrameType::ping:
        if (body.size() > wire::kMaxPingBytes) throw ProtocolViolation("the body has more than 8 bytes");
        return send_queue().add_reply(
            [&](ByteBuffer& out) { wire::append_frame(out, FrameType::pong, body); });
      default:
        PSSP_CHECK(header.type == FrameType::disconnect);
        if (!body.empty()) throw ProtocolViolation("the body is not empty");
        return end(messages::reason::kDisconnect, {}, true);
    }
  } catch (const ProtocolViolation& violation) {
    refuse_frame(header.type, violation.what());
  } catch (const json::Error& malformed) {
    refuse_frame(header.type, malformed.what());
  }
}

void PsspSession::refuse_frame(FrameType type, std::string_view cause) {
  fail(code::kProtocolError, concat(rule_for(type, 0)->name, ": ", cause));
}

void PsspSession::tell(const messages::Event& event, const messages::EventBatch& batch, Instant now) {
  using namespace messages;
  SendQueue& queue = send_queue();
  std::visit(
      Overloaded{
          [&](const Deliveries& range) { subscriptions_.on_deliveries(range, batch); },
          [&](const PublishesStored& e) {
            queue.add_reply([&](ByteBuffer& out) {
              append_pubacks(out, std::span(batch.receipts).subspan(e.first, e.count));
            });
          },
          [&](const PublishRefused& e) { on_publish_refused(e, now); },
          [&](const PublishOutOfOrder&) {
            fail(code::kProtocolError, "publishId must rise on a connection");
          },
          [&](const Gap& gap) { queue.add_json(FrameType::gap, gap_body(gap)); },
          [&](const Dropped& e) { subscriptions_.on_dropped(e.subscription_id); },
          [&](const RetainedEnd& e) { subscriptions_.on_end(e.subscription_id, "retained"); },
          [&](const UntilReached& e) { subscriptions_.on_end(e.subscription_id, "until"); },
          [&](const Subscribed& e) { subscriptions_.on_subscribed(e); },
          [&](const Refused& e) { subscriptions_.on_refused(e.subscription_id, *e.error, now); },
          [&](const Unsubscribed& e) { subscriptions_.on_unsubscribed(e.subscription_id); },
          [&](const Response& e) {
            --pending_requests_;
            queue.add_reply([&](ByteBuffer& out) { wire::append_response(out, e.request_id, *e.outcome); });
          },
          [](const auto&) {},  // It is MQTT's, or no concern of the client.
      },
      event.what);
}

void PsspSession::on_publish_refused(const messages::PublishRefused& event, Instant now) {
  if (event.publish_id == 0) return refuse_publish(0, event.verdict, {}, now);
  wire::Error error = publish_error(event.verdict, *terms().principal, event.limit);
  if (!is_found_by_core(event.verdict)) parts().tenants.note_refusal(*terms().principal, error, {}, now);
  error.publish_id = event.publish_id;
  send_queue().add_error(error, wire::Severity::non_fatal);
}

void PsspSession::give_sign_of_life() {
  send_queue().add_reply([](ByteBuffer& out) { wire::append_frame(out, FrameType::paused); });
}

void PsspSession::say_farewell(const wire::Error& error) {
  send_queue().add_error(error, wire::Severity::fatal);
}

}  // namespace pssp::network
