#include "client/connector.h"

#include <algorithm>

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

using wire::FrameType;

// While the socket is this far behind, publishes stay in their queues, whose bounds slow the publisher.
constexpr size_t kMaxUnsentBytes = 256 * kKiB;
constexpr std::chrono::seconds kGoodbyeTimeout{2};

// Pings a quiet connection, and gives up on a silent one.
class KeepAlive {
 public:
  KeepAlive(std::chrono::seconds period, Instant now)
      : half_period_(Duration(period) / 2), sent_at_(now), alive_at_(now), pinged_at_(now) {}

  void note_sign_of_life(Instant now) { alive_at_ = now; }

  // `out` is about to be sent. Returns when to call again.
  Instant update(ByteBuffer& out, Instant now, const Link& link) {
    const Instant dead_at = alive_at_ + 3 * half_period_;
    if (now >= dead_at) {
      throw Error(code::kConnectionLost,
                  concat("lost the connection to ", link.peer(), ": it does not answer"));
    }
    if (!out.empty()) sent_at_ = now;
    if (now >= ping_at()) {
      wire::append_frame(out, FrameType::ping);
      sent_at_ = pinged_at_ = now;
    }
    return std::min(ping_at(), dead_at);
  }

 private:
  Instant ping_at() const { return std::min(sent_at_, std::max(alive_at_, pinged_at_)) + half_period_; }

  Duration half_period_;
  Instant sent_at_;
  Instant alive_at_;
  Instant pinged_at_;
};

// The jitter keeps a fleet that lost one broker from coming back in step.
Duration reconnect_delay(const ClientOptions& options, unsigned failed_attempts) {
  Duration ceiling = options.min_reconnect_delay;
  for (unsigned count = 0; count < failed_attempts && ceiling < options.max_reconnect_delay; ++count)
    ceiling *= 2;
  ceiling = std::min<Duration>(ceiling, options.max_reconnect_delay);
  uint16_t random = 0;
  crypto::fill_random(&random, sizeof random);
  return ceiling - ceiling / 2 * random / UINT16_MAX;
}

}  // namespace

Connector::Connector(Profile profile, const ClientOptions& options, Parts parts,
                     std::function<void(const Error&)> fail)
    : options_(options),
      login_(std::move(profile), parts.publisher.producer_id(), options.keep_alive),
      parts_(parts),
      fail_(std::move(fail)) {}

void Connector::run() {
  Monitor& monitor = parts_.monitor;
  monitor.adopt_thread("pssp-network");
  std::optional<Instant> next_attempt = Clock::now();
  while (next_attempt && !monitor.end_signal().wait(*next_attempt)) {
    Error reason = closed_error();
    try {
      DataSession session = log_in();
      if (const Lock lock = monitor.lock(); !monitor.ended()) on_connected(session.terms);
      serve(session.link, session.terms.keep_alive);
    } catch (const Error& error) {
      reason = error;
    } catch (const json::Error& error) {
      reason = protocol_error(error.what());
    }
    const Lock lock = monitor.lock();
    next_attempt = on_disconnected(reason);
  }
}

DataSession Connector::log_in() try {
  if (failed_attempts_ > 0) {
    login_.load_roots();
    const Lock lock = parts_.monitor.lock();
    login_.set_producer_id(parts_.publisher.producer_id());
  }
  return login_.connect({deadline_after(options_.connect_timeout), &parts_.monitor.end_signal()});
} catch (const Error& error) {
  // Once the broker has been reached, these pass: a proxy is answering for it while it restarts, or the file
  // of roots is in the middle of being replaced.
  const bool passes = error.code() == code::kWrongListener || error.kind() == Error::Kind::configuration;
  if (has_ever_connected_ && passes) throw Error(code::kConnectionFailed, error.what());
  throw;
}

// Returns once the client has been closed, and throws when the connection ends first.
void Connector::serve(Link& link, std::chrono::seconds keep_alive_period) {
  Monitor& monitor = parts_.monitor;
  KeepAlive keep_alive(keep_alive_period, Clock::now());
  ByteBuffer out;
  for (;;) {
    const size_t held_up_bytes = link.unsent_bytes();
    const bool has_room = held_up_bytes < kMaxUnsentBytes;
    Lock lock = monitor.lock();
    while (const std::optional<Frame> frame = link.next_frame()) on_frame(*frame);
    const bool leaving = monitor.ended().has_value();
    const Instant now = Clock::now();
    Instant deadline = has_room && !leaving ? parts_.publisher.write(out, now) : kNever;
    deadline = std::min(deadline, parts_.subscriptions.write(out, now));
    parts_.requests.write(out);
    parts_.publisher.dispatch_outcomes();
    parts_.subscriptions.wake_waiters();
    const bool handlers_await_write = parts_.subscriptions.awaits_write();
    monitor.set_network_asleep(true);
    lock.unlock();

    if (!leaving) deadline = std::min(deadline, keep_alive.update(out, Clock::now(), link));
    link.queue(out.view());
    out.clear();
    if (leaving) break;
    // A full socket takes more only once the other side has. On a slow link that is the only sign of life,
    // since the PINGs wait behind the upload.
    if (link.write() && held_up_bytes > 0) keep_alive.note_sign_of_life(Clock::now());
    if (handlers_await_write) {
      lock.lock();
      parts_.subscriptions.on_written(Clock::now());
      lock.unlock();
    }
    const bool room_has_opened = !has_room && link.unsent_bytes() < kMaxUnsentBytes;
    if (!room_has_opened && link.wait(deadline, &monitor.work_signal())) monitor.work_signal().clear();
    if (link.read()) keep_alive.note_sign_of_life(Clock::now());
  }
  link.disconnect(Clock::now() + kGoodbyeTimeout);
}

void Connector::on_connected(const SessionTerms& terms) {
  parts_.publisher.on_connected(terms);
  parts_.subscriptions.on_connected(terms.features);
  features_ = terms.features;
  is_connected_ = has_ever_connected_ = true;
  failed_attempts_ = 0;
  if (options_.on_connected) parts_.callbacks.add_notice([this] { options_.on_connected(); });
}

// Returns when to try again.
std::optional<Instant> Connector::on_disconnected(const Error& error) {
  is_connected_ = false;
  parts_.monitor.set_network_asleep(false);
  const Instant next_attempt = Clock::now() + error.retry_after().value_or(std::chrono::milliseconds(0)) +
                               reconnect_delay(options_, failed_attempts_++);
  // A constructor that waits is told at once that nobody is there, but sits out a busy broker for a while.
  const bool constructor_gives_up =
      !has_ever_connected_ && !options_.start_offline &&
      (!error.retry_after() || next_attempt - created_at_ > options_.connect_timeout);
  if (!error.retryable() || !options_.reconnect || constructor_gives_up) fail_(error);

  parts_.publisher.on_disconnected();
  parts_.requests.on_disconnected(error);
  parts_.subscriptions.on_disconnected();
  parts_.subscriptions.wake_waiters();
  if (parts_.monitor.ended()) return std::nullopt;
  if (options_.on_disconnected)
    parts_.callbacks.add_notice([this, error] { options_.on_disconnected(error); });
  return next_attempt;
}

void Connector::on_frame(const Frame& frame) {
  switch (frame.type) {
    case FrameType::message:
      parts_.subscriptions.on_message(frame);
      break;
    case FrameType::suback:
    case FrameType::unsuback:
    case FrameType::gap:
    case FrameType::end:
      parts_.subscriptions.on_control_frame(frame);
      break;
    case FrameType::puback:
      parts_.publisher.on_puback(frame.body);
      break;
    case FrameType::pong:
      parts_.publisher.on_pong(frame.body);
      break;
    case FrameType::response:
      parts_.requests.on_response(Response::parse(frame.body));
      break;
    case FrameType::error:
      on_error_frame(frame);
      break;
    default:  // A later broker may know more types.
      break;
  }
}

void Connector::on_error_frame(const Frame& frame) {
  const json::Object body = json::parse_object(frame.body);
  const Error error = broker_error(body);
  if ((frame.flags & wire::flag::kFatal) != 0) throw Error(error);
  if (const auto publish_id = body.optional_integer("publishId")) {
    parts_.publisher.on_refused(*publish_id, error, Clock::now());
  } else if (const auto subscription_id = body.optional_integer("subscriptionId")) {
    parts_.subscriptions.on_refused(*subscription_id, error, Clock::now());
  } else if (body.has("topic")) {
    parts_.publisher.note_failure(error);
  } else {
    parts_.callbacks.report(error);
  }
}

}  // namespace pssp::client
