#include "broker/network/pssp/session.h"

#include "broker/messages/control_link.h"
#include "broker/network/pssp/answers.h"
#include "broker/network/pssp/client_frames.h"
#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::network {
namespace {

using wire::FrameType;
namespace code = wire::code;

// What an input buffer may have beyond twice its contents.
constexpr size_t kInputSlackBytes = 128 * kKiB;

// Reasons outlive the error, on other threads.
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

Session::Session(messages::Terms terms, const Services& services, SessionHost& host, Instant now)
    : terms_(std::move(terms)),
      services_(services),
      host_(host),
      outbox_(services.resources, host, terms_.max_payload_bytes),
      publisher_(terms_, services, outbox_),
      subscriptions_(terms_, services, outbox_),
      last_heard_(now) {}

Session::~Session() {
  services_.resources.memory.refund(charged_input_bytes_);
}

ByteBuffer& Session::input() {
  if (input_.capacity() == 0) input_ = services_.resources.input_buffers.take();
  return input_;
}

void Session::on_input(Instant now) {
  last_heard_ = now;
  // One that waits keeps its place in the line.
  obstacle_ == Obstacle::none ? read_frames(now) : tidy_input();
}

void Session::on_input_ended(std::string_view reason, std::string detail) {
  if (!input_ending_) input_ending_ = std::make_unique<Ending>(Ending{reason, std::move(detail)});
  host_.attend();
}

void Session::on_sent(size_t socket_bytes, Instant now) {
  outbox_.on_sent(socket_bytes);
  // Its PINGs cannot be seen, but it is evidently alive.
  if (obstacle_ == Obstacle::client) last_heard_ = now;
  host_.attend();
}

void Session::advance(Instant now) {
  if (obstacle_ != Obstacle::none) read_frames(now);
  if (is_open() && input_ending_ && obstacle_ == Obstacle::none) {
    end(input_ending_->reason, std::move(input_ending_->detail), false);
  }
  if (now >= deadline()) {
    fail(code::kKeepaliveTimeout, concat("nothing arrived for one and a half times the keepalive of ",
                                         terms_.keep_alive.count(), " s"));
  }
  if (!is_open()) tidy_input();
}

void Session::complete_output() {
  if (!is_open()) return;
  subscriptions_.advance();
  if (const uint64_t credit = outbox_.take_credit())
    services_.storage.add_command(id(), messages::Credit{credit});
}

Instant Session::deadline() const {
  if (!is_open() || obstacle_ == Obstacle::pipe || obstacle_ == Obstacle::answers) return kNever;
  return last_heard_ + (std::chrono::milliseconds(terms_.keep_alive) * 3 / 2);
}

void Session::read_frames(Instant now) {
  std::string_view rest = input_.view();
  Obstacle obstacle = Obstacle::none;
  while (is_open() && rest.size() >= wire::kFrameHeaderBytes) {
    const wire::FrameHeader header = wire::read_frame_header(rest.data());
    if (!check_header(header)) break;
    // Before the body is waited for, so that it waits in the kernel instead.
    obstacle = obstacle_to(header);
    if (obstacle != Obstacle::none || rest.size() - wire::kFrameHeaderBytes < header.body_bytes) break;
    const std::string_view body(rest.data() + wire::kFrameHeaderBytes, header.body_bytes);
    rest.remove_prefix(wire::kFrameHeaderBytes + body.size());
    header.type == FrameType::publish ? handle_publish(header.flags, body, now) : handle_other(header, body);
  }
  publisher_.end_stretch();
  input_.consume(input_.size() - rest.size());
  tidy_input();
  if (obstacle != obstacle_) set_obstacle(obstacle, now);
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

inline Session::Obstacle Session::obstacle_to(const wire::FrameHeader& header) {
  if (outbox_.has_too_many_replies()) return Obstacle::client;
  switch (header.type) {
    case FrameType::publish:
      if ((header.flags & wire::flag::kQos1) != 0) {
        if (!publisher_.has_window()) return Obstacle::answers;
        return services_.storage.takes_publishes() ? Obstacle::none : Obstacle::pipe;
      }
      filled_mesh_ = filled_mesh_ && services_.router.is_backed_up();
      return filled_mesh_ ? Obstacle::pipe : Obstacle::none;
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
  return services_.storage.takes_commands() ? Obstacle::none : Obstacle::pipe;
}

// Flattened, since the calls on this path cost more than the work. What is rare is marked noinline.
[[gnu::flatten]] void Session::handle_publish(uint8_t flags, std::string_view body, Instant now) {
  const std::optional<wire::Publish> publish = wire::parse_publish(flags, body);
  if (!publish) return refuse_malformed_publish();
  const size_t payload_bytes = publish->content.payload.size();
  if (payload_bytes > terms_.max_payload_bytes) return refuse_payload(payload_bytes);
  if (!publisher_.publish(*publish, now)) filled_mesh_ = true;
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
        return subscriptions_.on_subscribe(body);
      case FrameType::unsubscribe:
        return subscriptions_.on_unsubscribe(body);
      case FrameType::request:
        services_.storage.add_command(
            id(), messages::Request{std::make_unique<wire::Request>(wire::parse_request(body))});
        ++pending_requests_;
        return;
      case FrameType::ping:
        if (body.size() > wire::kMaxPingBytes) throw Failure("the body has more than 8 bytes");
        return outbox_.add_reply([&](ByteBuffer& out) { wire::append_frame(out, FrameType::pong, body); });
      default:
        PSSP_CHECK(header.type == FrameType::disconnect);
        if (!body.empty()) throw Failure("the body is not empty");
        return end(messages::reason::kDisconnect, {}, true);
    }
  } catch (const Failure& violation) {
    fail(code::kProtocolError, concat(rule_for(header.type, 0)->name, ": ", violation.what()));
  }
}

void Session::set_obstacle(Obstacle obstacle, Instant now) {
  if (deadline() == kNever) last_heard_ = now;
  obstacle_ = obstacle;
  host_.attend();
  // A client that does not read has only itself to blame, so its timers keep running.
  const bool paused = deadline() == kNever;
  if (is_open() && subscriptions_.has_had_any() && std::exchange(timers_paused_, paused) != paused) {
    services_.storage.add_command(id(), messages::ReadingPaused{paused});
  }
}

void Session::tidy_input() {
  Resources& resources = services_.resources;
  if (input_.empty() || !is_open()) {
    resources.input_buffers.recycle(input_);
  } else if (input_.capacity() > (2 * input_.size()) + kInputSlackBytes) {
    ByteBuffer roomy = std::exchange(input_, ByteBuffer(input_.view()));
    resources.input_buffers.recycle(roomy);
  }
  resources.memory.refund(std::exchange(charged_input_bytes_, input_.capacity()));
  resources.memory.charge(charged_input_bytes_);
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
            outbox_.add_reply([&](ByteBuffer& out) {
              append_pubacks(out, std::span(batch.receipts).subspan(e.first, e.count));
            });
          },
          [&](const PublishRefused& e) {
            wire::Error error = publish_error(e.verdict, *terms_.principal, e.limit);
            error.publish_id = e.publish_id;
            outbox_.add_error(error, wire::Severity::non_fatal);
          },
          [](const PublishDiscarded&) {},
          [&](const PublishOutOfOrder&) {
            fail(wire::code::kProtocolError, "publishId must rise on a connection");
          },
          [&](const Gap& gap) { outbox_.add_json(wire::FrameType::gap, gap_body(gap)); },
          [&](const Subscribed& e) { subscriptions_.on_subscribed(e); },
          [&](const Refused& e) { subscriptions_.on_refused(e.subscription_id, *e.error); },
          [&](const Unsubscribed& e) { subscriptions_.on_unsubscribed(e.subscription_id); },
          [&](const Response& e) {
            --pending_requests_;
            outbox_.add_reply([&](ByteBuffer& out) { wire::append_response(out, e.request_id, *e.outcome); });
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

// It may be called in the middle of read_frames(), so the input is left for tidy_input().
void Session::end(std::string_view reason, std::string detail, bool clean) {
  host_.attend();
  if (!is_open()) return;
  state_ = State::awaiting_release;
  obstacle_ = Obstacle::none;
  subscriptions_.end_all();
  services_.storage.add_command(id(), messages::SessionEnded{publisher_.queued(), clean, reason});
  host_.on_ended(reason, std::move(detail));
}

void Session::finish(const wire::Error* error) {
  if (std::exchange(state_, State::finished) == State::finished) return;
  if (error != nullptr) outbox_.add_error(*error, wire::Severity::fatal);
}

}  // namespace pssp::network
