#include "broker/network/session.h"

#include "common/base/overloaded.h"
#include "common/base/text.h"

namespace pssp::network {
namespace {

// How long the last frames of a client that has gone may wait, if it has no keepalive to go by.
constexpr std::chrono::milliseconds kPatienceWithoutKeepalive = std::chrono::seconds(45);

// The code as static text, since the reason for a session's end outlives its error, on other threads.
std::string_view static_reason(std::string_view error_code) {
  using namespace wire::code;
  for (const std::string_view known : {kAckTimeout,
                                       kClosedByOperator,
                                       kCredentialsChanged,
                                       kDeliveryNotAuthorized,
                                       kFrameTooLarge,
                                       kInvalidRequest,
                                       kInvalidTopic,
                                       kKeepaliveTimeout,
                                       kLimitExceeded,
                                       kNotFound,
                                       kPermissionsChanged,
                                       kProducerTakenOver,
                                       kProtocolError,
                                       kPublishNotAuthorized,
                                       kServerBusy,
                                       kShuttingDown,
                                       kStorageFailed,
                                       kStorageFull,
                                       kSubscribeNotAuthorized,
                                       kSubscriptionTakenOver}) {
    if (known == error_code) return known;
  }
  return "closed_by_broker";
}

}  // namespace

Session::Session(messages::Terms terms, SessionParts& parts, SessionHost& host, Instant now)
    : terms_(std::move(terms)),
      parts_(parts),
      host_(host),
      queue_(parts.send_queues, host, terms_.max_payload_bytes),
      publisher_(terms_, parts),
      input_(parts),
      routes_(parts.router, queue_),
      last_heard_(now),
      last_sign_of_life_(now) {}

void Session::on_input(Instant now) {
  last_heard_ = now;
  // A session that waits keeps its place in the line.
  if (obstacle_ != Obstacle::none) return input_.tidy();
  read_frames(now);
}

Session::Ending& Session::ending() {
  if (!ending_) ending_ = std::make_unique<Ending>();
  return *ending_;
}

void Session::on_input_ended(std::string_view reason, std::string detail) {
  if (!ending().of_input) ending_->of_input = Ending::Cause{reason, std::move(detail)};
  host_.attend();
}

void Session::on_sent(size_t socket_bytes, Instant now) {
  queue_.on_sent(socket_bytes);
  // The client's PINGs cannot be seen, but it is evidently alive.
  if (obstacle_ == Obstacle::client) last_heard_ = now;
  if (!is_open() || obstacle_ == Obstacle::client || queue_.unsealed_bytes() > 0 || queue_.has_credit() ||
      routes_.awaits_room()) {
    host_.attend();
  }
}

void Session::on_output_failed(std::string detail) {
  if (!ending().output_failure) ending_->output_failure = std::move(detail);
  host_.attend();
}

void Session::advance(Instant now) {
  if (ends_with_own_event(obstacle_)) read_frames(now);
  if (is_open() && ending_ && ending_->of_input && obstacle_ == Obstacle::none) {
    end(ending_->of_input->reason, std::move(ending_->of_input->detail), false);
  }
  if (now >= deadline()) on_deadline(now);
  if (!is_open()) input_.discard();
}

void Session::complete_output() {
  if (!is_open()) return;
  advance_subscriptions();
  if (queue_.has_credit()) parts_.storage.add_command(id(), messages::Credit{queue_.take_credit()});
}

bool Session::may_wait_long() const {
  return obstacle_ == Obstacle::rate || obstacle_ == Obstacle::fan_out || obstacle_ == Obstacle::mesh ||
         awaits_room_for_upload();
}

Instant Session::deadline() const {
  const std::chrono::milliseconds keep_alive = terms_.keep_alive;
  const bool is_timed = keep_alive > Duration::zero();
  const Instant silent_too_long = last_heard_ + (is_timed ? keep_alive * 3 / 2 : kPatienceWithoutKeepalive);
  if (!may_wait_long()) return is_timed && is_open() && !waits_for_broker() ? silent_too_long : kNever;
  if (!has_output_failed()) return is_timed ? last_sign_of_life_ + (keep_alive / 2) : kNever;
  // The session of a client that has gone holds jobs and presence. Under a rate limit its last frames could
  // take hours, so it is overdue already. The other waits are usually short, and are given a chance.
  return obstacle_ == Obstacle::rate ? last_heard_ : silent_too_long;
}

void Session::on_deadline(Instant now) {
  if (!waits_for_broker()) {
    return fail(wire::code::kKeepaliveTimeout,
                concat("nothing arrived for one and a half times the keepalive of ",
                       terms_.keep_alive.count(), " s"));
  }
  if (has_output_failed()) return end(messages::reason::kConnectionLost, *ending_->output_failure, false);
  // The client's PINGs lie unread, and without a sign of life it would give up on the connection.
  last_sign_of_life_ = now;
  if (queue_.backlog_bytes() == 0) give_sign_of_life();
}

void Session::change_grants(messages::PackedPrincipalPtr principal) {
  terms_.principal = std::move(principal);
  publisher_.on_grants_changed();
  end_revoked_subscriptions();
}

void Session::excuse(Duration pause, Instant now) {
  last_heard_ = std::min(last_heard_ + pause, now);
}

void Session::rest() {
  if (!is_open() || obstacle_ != Obstacle::none || input_.holds_upload() || publisher_.awaits_answers())
    return;
  publisher_.rest();
}

bool Session::read_frames(Instant now) {
  publisher_.begin_stretch();
  const Reading reading = read(input_.span(), now);
  publisher_.end_stretch();

  if (reading.handled_bytes > 0 && input_.holds_upload()) publisher_.on_upload_handled();
  input_.consume(reading.handled_bytes);
  Obstacle obstacle = reading.obstacle;
  if (obstacle == Obstacle::none && input_.lacks_room_for(reading.incomplete_bytes))
    obstacle = input_.make_room_for(reading.incomplete_bytes, publisher_.upload_share(), *this);
  is_open() ? input_.tidy() : input_.discard();
  if (obstacle == obstacle_ && reading.handled_bytes == 0) return false;
  set_obstacle(obstacle, now);
  return true;
}

io::Line<Waiter>* Session::line_for(Obstacle obstacle) {
  if (obstacle == Obstacle::rate) return &publisher_.rate_line();
  if (obstacle == Obstacle::own_uploads) return &publisher_.upload_share().line();
  return parts_.waiting_room.line_for(obstacle);
}

void Session::set_obstacle(Obstacle obstacle, Instant now) {
  if (obstacle == Obstacle::none && obstacle_ == Obstacle::none) return;
  if (waits_for_broker()) last_heard_ = now;
  obstacle_ = obstacle;
  io::Line<Waiter>* line = line_for(obstacle);
  line != nullptr ? place_.join(*line, *this) : place_.leave();
  host_.attend();
  if (!is_open() || !has_had_subscriptions() || ack_timers_paused_ == waits_for_broker()) return;
  ack_timers_paused_ = waits_for_broker();
  parts_.storage.add_command(id(), messages::ReadingPaused{ack_timers_paused_});
}

void Session::on_event(const messages::Event& event, const messages::EventBatch& batch, Instant now) {
  using namespace messages;
  host_.attend();
  // The window and the release are kept track of even when the client can no longer be told anything.
  std::visit(Overloaded{
                 [&](const PublishesStored& e) { publisher_.on_answered(e.count, e.content_bytes); },
                 [&](const PublishRefused& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const PublishDiscarded& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const PublishOutOfOrder& e) { publisher_.on_answered(1, e.content_bytes); },
                 [&](const MqttCompleted&) { publisher_.on_answered(1, 0); },
                 [&](const Released&) { released_ = true; },
                 [](const auto&) {},
             },
             event.what);
  if (is_finished()) return;
  std::holds_alternative<Released>(event.what) ? finish(ending().farewell.get()) : tell(event, batch, now);
}

void Session::cut(const wire::Error& error) {
  if (!is_open()) return;
  end(static_reason(error.code), error.message, true);
  finish(&error);
}

void Session::wind_down(const wire::Error& error) {
  if (!is_open()) return;
  end(static_reason(error.code), error.message, true);
  ending().farewell = std::make_unique<wire::Error>(error);
}

void Session::stop(const wire::Error& error) {
  wind_down(error);
  send_held_end();
}

void Session::abandon(const wire::Error& error) {
  end(static_reason(error.code), error.message, true);
  send_held_end();
  released_ = true;
  finish(&error);
}

void Session::fail(std::string_view error_code, std::string message) {
  const wire::Error error = wire::make_error(error_code, std::move(message));
  end(static_reason(error_code), error.message, false);
  finish(&error);
}

void Session::fail_after_answers(const wire::Error& error) {
  if (!is_open()) return;
  end(static_reason(error.code), error.message, false);
  ending().farewell = std::make_unique<wire::Error>(error);
}

// This may be called in the middle of read_frames(), so the input is left for the caller or advance() to
// discard.
void Session::end(std::string_view reason, std::string detail, bool clean) {
  host_.attend();
  if (!is_open()) return;
  state_ = State::awaiting_release;
  obstacle_ = Obstacle::none;
  place_.leave();
  end_subscriptions();
  ending().held =
      std::make_unique<HeldEnd>(*this, messages::SessionEnded{publisher_.queued(), clean, reason});
  offer_held_end();
  host_.on_ended(reason, std::move(detail));
}

bool Session::offer_held_end() {
  const Obstacle obstacle = may_leave_will() ? publisher_.obstacle_to_following() : Obstacle::none;
  if (obstacle == Obstacle::none) {
    send_held_end();
    return true;
  }
  HeldEnd& held = *ending_->held;
  if (held.obstacle == obstacle) return false;
  held.obstacle = obstacle;
  held.place.join(*line_for(obstacle), held);
  return true;
}

void Session::send_held_end() {
  if (ending().held) parts_.storage.add_command(id(), std::exchange(ending_->held, nullptr)->ended);
}

void Session::finish(const wire::Error* error) {
  if (is_finished()) return;
  state_ = State::finished;
  if (error != nullptr) say_farewell(*error);
}

}  // namespace pssp::network
