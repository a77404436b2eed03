#include "broker/network/pssp/session.h"

#include "broker/messages/control_link.h"
#include "broker/network/pssp/answers.h"
#include "broker/network/pssp/client_frames.h"
#include "broker/network/pssp/protocol_violation.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::network {
namespace {

using wire::FrameType;
namespace code = wire::code;

// The code as static text, since the reason for a session's end outlives its error, on other threads.
std::string_view static_reason(std::string_view error_code) {
  for (const std::string_view known :
       {code::kClosedByOperator, code::kCredentialsChanged, code::kFrameTooLarge, code::kKeepaliveTimeout,
        code::kLimitExceeded, code::kPermissionsChanged, code::kProducerTakenOver, code::kProtocolError,
        code::kServerBusy, code::kShuttingDown, code::kStorageFailed}) {
    if (known == error_code) return known;
  }
  return "closed_by_broker";
}

}  // namespace

Session::Session(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now)
    : terms_(std::move(terms)),
      work_(parts.work),
      storage_(parts.storage),
      waiting_room_(parts.waiting_room),
      host_(host),
      queue_(parts.send_queues, host, terms_.max_payload_bytes),
      publisher_(terms_, parts, queue_),
      input_(parts.memory, parts.input_buffers, parts.uploads, publisher_.upload_share()),
      subscriptions_(terms_, parts, queue_),
      last_heard_(now),
      last_paused_frame_(now) {}

void Session::on_input(Instant now) {
  last_heard_ = now;
  // A session that waits keeps its place in the line.
  if (obstacle_ != Obstacle::none) return input_.tidy();
  read_frames(now);
}

void Session::on_input_ended(std::string_view reason, std::string detail) {
  if (!input_ending_) input_ending_ = std::make_unique<Ending>(Ending{reason, std::move(detail)});
  host_.attend();
}

void Session::on_sent(size_t socket_bytes, Instant now) {
  queue_.on_sent(socket_bytes);
  // The client's PINGs cannot be seen, but it is evidently alive.
  if (obstacle_ == Obstacle::client) last_heard_ = now;
  if (!is_open() || obstacle_ == Obstacle::client || queue_.unsealed_bytes() > 0 || queue_.has_credit() ||
      subscriptions_.awaits_room()) {
    host_.attend();
  }
}

void Session::on_output_failed(std::string detail) {
  if (!output_failure_) output_failure_ = std::make_unique<std::string>(std::move(detail));
  host_.attend();
}

void Session::advance(Instant now) {
  if (obstacle_ == Obstacle::answers || obstacle_ == Obstacle::client) read_frames(now);
  if (is_open() && input_ending_ && obstacle_ == Obstacle::none) {
    end(input_ending_->reason, std::move(input_ending_->detail), false);
  }
  if (now >= deadline()) on_deadline(now);
  if (!is_open()) input_.discard();
}

void Session::complete_output() {
  if (!is_open()) return;
  subscriptions_.advance();
  if (queue_.has_credit()) storage_.add_command(id(), messages::Credit{queue_.take_credit()});
}

bool Session::may_wait_long() const {
  return obstacle_ == Obstacle::rate || obstacle_ == Obstacle::fan_out || obstacle_ == Obstacle::mesh ||
         awaits_room_for_upload();
}

Instant Session::deadline() const {
  const std::chrono::milliseconds keep_alive = terms_.keep_alive;
  const Instant silent_too_long = last_heard_ + (keep_alive * 3 / 2);
  if (!may_wait_long()) return is_open() && !waits_for_broker() ? silent_too_long : kNever;
  if (!output_failure_) return last_paused_frame_ + (keep_alive / 2);
  // The session of a client that has gone holds jobs and presence. Under a rate limit its last frames could
  // take hours, so it is overdue already. The other waits are usually short, and are given a chance.
  return obstacle_ == Obstacle::rate ? last_heard_ : silent_too_long;
}

void Session::on_deadline(Instant now) {
  if (!waits_for_broker()) {
    return fail(code::kKeepaliveTimeout, concat("nothing arrived for one and a half times the keepalive of ",
                                                terms_.keep_alive.count(), " s"));
  }
  if (output_failure_) return end(messages::reason::kConnectionLost, *output_failure_, false);
  // The client's PINGs lie unread, and without a sign of life it would give up on the connection.
  last_paused_frame_ = now;
  if (queue_.backlog_bytes() > 0) return;
  queue_.add_reply([](ByteBuffer& out) { wire::append_frame(out, FrameType::paused); });
}

void Session::change_grants(messages::PrincipalPtr principal) {
  terms_.principal = std::move(principal);
  publisher_.on_grants_changed();
  subscriptions_.end_revoked();
}

void Session::excuse(Duration pause, Instant now) {
  last_heard_ = std::min(last_heard_ + pause, now);
}

bool Session::read_frames(Instant now) {
  const std::string_view all = input_.view();
  std::string_view rest = all;
  Obstacle obstacle = Obstacle::none;
  size_t incomplete_bytes = 0;
  publisher_.begin_stretch();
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
    work_.spend(WorkBudget::cost_of_frames(1, frame_bytes));
    header.type == FrameType::publish ? handle_publish(header.flags, body, now) : handle_other(header, body);
  }
  publisher_.end_stretch();

  const size_t handled_bytes = all.size() - rest.size();
  if (handled_bytes > 0 && input_.holds_upload()) publisher_.on_upload_handled();
  input_.consume(handled_bytes);
  if (obstacle == Obstacle::none) obstacle = input_.make_room_for(incomplete_bytes, *this);
  is_open() ? input_.tidy() : input_.discard();
  if (obstacle == obstacle_ && handled_bytes == 0) return false;
  set_obstacle(obstacle, now);
  return true;
}

inline bool Session::check_header(const wire::FrameHeader& header) {
  const std::optional<FrameRule> rule = rule_for(header.type, terms_.max_payload_bytes);
  if (rule && header.body_bytes <= rule->max_body_bytes && (header.flags & ~rule->allowed_flags) == 0)
    return true;
  refuse_header(header);
  return false;
}

void Session::refuse_header(wire::FrameHeader header) {
  const std::optional<FrameRule> rule = rule_for(header.type, terms_.max_payload_bytes);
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

inline Obstacle Session::obstacle_to(const wire::FrameHeader& header, Instant now) {
  if (queue_.has_too_many_replies()) return Obstacle::client;
  if (work_.is_overdrawn()) return Obstacle::work;
  switch (header.type) {
    case FrameType::publish:
      return publisher_.obstacle_to(header, *this, now);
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
  return storage_.takes_commands() ? Obstacle::none : Obstacle::commands;
}

// This is flattened, since the calls on its path cost more than the work. What is rare is marked noinline.
[[gnu::flatten]] void Session::handle_publish(uint8_t flags, std::string_view body, Instant now) {
  const std::optional<wire::Publish> publish = wire::parse_publish(flags, body);
  if (!publish) return refuse_malformed_publish();
  const size_t payload_bytes = publish->content.payload.size();
  if (payload_bytes > terms_.max_payload_bytes) return refuse_payload(payload_bytes);
  publisher_.publish(*publish, wire::kFrameHeaderBytes + body.size(), now);
}

void Session::refuse_malformed_publish() {
  fail(code::kProtocolError, "PUBLISH is malformed");
}

void Session::refuse_payload(size_t bytes) {
  fail(code::kFrameTooLarge,
       concat("the payload has ", bytes, " bytes, and maxPayloadBytes is ", terms_.max_payload_bytes));
}

void Session::handle_other(const wire::FrameHeader& header, std::string_view body) {
  publisher_.end_stretch();
  try {
    switch (header.type) {
      case FrameType::msgack:
        return subscriptions_.on_ack(body);
      case FrameType::msgnack:
        return subscriptions_.on_nack(body, header.flags);
      case FrameType::msgwait:
        return subscriptions_.on_wait(body);
      case FrameType::subscribe:
        work_.spend(WorkBudget::kJsonCost + body.size());
        return subscriptions_.on_subscribe(body);
      case FrameType::unsubscribe:
        work_.spend(WorkBudget::kJsonCost + body.size());
        return subscriptions_.on_unsubscribe(body);
      case FrameType::request:
        work_.spend(WorkBudget::kJsonCost + body.size());
        storage_.add_command(id(),
                             messages::Request{std::make_unique<wire::Request>(wire::parse_request(body))});
        ++pending_requests_;
        return;
      case FrameType::ping:
        if (body.size() > wire::kMaxPingBytes) throw ProtocolViolation("the body has more than 8 bytes");
        return queue_.add_reply([&](ByteBuffer& out) { wire::append_frame(out, FrameType::pong, body); });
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

void Session::refuse_frame(FrameType type, std::string_view cause) {
  fail(code::kProtocolError, concat(rule_for(type, 0)->name, ": ", cause));
}

io::Line<Waiter>* Session::line_for(Obstacle obstacle) {
  if (obstacle == Obstacle::rate) return &publisher_.rate_line();
  if (obstacle == Obstacle::own_uploads) return &publisher_.upload_share().line();
  return waiting_room_.line_for(obstacle);
}

void Session::set_obstacle(Obstacle obstacle, Instant now) {
  if (obstacle == Obstacle::none && obstacle_ == Obstacle::none) return;
  if (waits_for_broker()) last_heard_ = now;
  obstacle_ = obstacle;
  io::Line<Waiter>* line = line_for(obstacle);
  line != nullptr ? place_.join(*line, *this) : place_.leave();
  host_.attend();
  if (!is_open() || !subscriptions_.has_had_any() || ack_timers_paused_ == waits_for_broker()) return;
  ack_timers_paused_ = waits_for_broker();
  storage_.add_command(id(), messages::ReadingPaused{ack_timers_paused_});
}

void Session::on_event(const messages::Event& event, const messages::EventBatch& batch) {
  using namespace messages;
  host_.attend();
  // The window and the release are kept track of even when the client can no longer be told anything.
  std::visit(Overloaded{
                 [&](const PublishesStored& e) { publisher_.on_answered(e.count, e.content_bytes); },
                 [&](const PublishRefused& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const PublishDiscarded& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const PublishOutOfOrder& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const Released&) { released_ = true; },
                 [](const auto&) {},
             },
             event.what);
  if (is_finished()) return;
  std::visit(
      Overloaded{
          [&](const Deliveries& range) { subscriptions_.on_deliveries(range, batch); },
          [&](const PublishesStored& e) {
            queue_.add_reply([&](ByteBuffer& out) {
              append_pubacks(out, std::span(batch.receipts).subspan(e.first, e.count));
            });
          },
          [&](const PublishRefused& e) {
            wire::Error error = publish_error(e.verdict, *terms_.principal, e.limit);
            error.publish_id = e.publish_id;
            queue_.add_error(error, wire::Severity::non_fatal);
          },
          [](const PublishDiscarded&) {},
          [&](const PublishOutOfOrder&) {
            fail(wire::code::kProtocolError, "publishId must rise on a connection");
          },
          [&](const Gap& gap) { queue_.add_json(wire::FrameType::gap, gap_body(gap)); },
          [&](const Subscribed& e) { subscriptions_.on_subscribed(e); },
          [&](const Refused& e) { subscriptions_.on_refused(e.subscription_id, *e.error); },
          [&](const Unsubscribed& e) { subscriptions_.on_unsubscribed(e.subscription_id); },
          [&](const Response& e) {
            --pending_requests_;
            queue_.add_reply([&](ByteBuffer& out) { wire::append_response(out, e.request_id, *e.outcome); });
          },
          [&](const Released&) { finish(farewell_.get()); },
      },
      event.what);
}

void Session::cut(const wire::Error& error) {
  if (!is_open()) return;
  end(static_reason(error.code), error.message, true);
  finish(&error);
}

void Session::wind_down(const wire::Error& error) {
  if (!is_open()) return;
  end(static_reason(error.code), error.message, true);
  farewell_ = std::make_unique<wire::Error>(error);
}

void Session::abandon(const wire::Error& error) {
  end(static_reason(error.code), error.message, true);
  released_ = true;
  finish(&error);
}

void Session::fail(std::string_view error_code, std::string message) {
  const wire::Error error = wire::make_error(error_code, std::move(message));
  end(static_reason(error_code), error.message, false);
  finish(&error);
}

// This may be called in the middle of read_frames(), so the input is left for the caller or advance() to
// discard.
void Session::end(std::string_view reason, std::string detail, bool clean) {
  host_.attend();
  if (!is_open()) return;
  state_ = State::awaiting_release;
  obstacle_ = Obstacle::none;
  place_.leave();
  subscriptions_.end_all();
  storage_.add_command(id(), messages::SessionEnded{publisher_.queued(), clean, reason});
  host_.on_ended(reason, std::move(detail));
}

void Session::finish(const wire::Error* error) {
  if (is_finished()) return;
  state_ = State::finished;
  if (error != nullptr) queue_.add_error(*error, wire::Severity::fatal);
}

}  // namespace pssp::network
