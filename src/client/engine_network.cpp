#include <pthread.h>

#include <algorithm>

#include "client/engine.h"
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

void Engine::run_network() {
  pthread_setname_np(pthread_self(), "pssp-network");
  for (std::optional<Instant> next_attempt = Clock::now();
       next_attempt && !end_signal_.wait(*next_attempt);) {
    Error reason = closed_error();
    try {
      DataSession session = login_.connect({deadline_after(options_.connect_timeout), &end_signal_});
      if (const Lock lock(mutex_); !ended_) on_connected(session.terms);
      serve(session.link, session.terms.keep_alive);
    } catch (const Error& error) {
      reason = error;
    } catch (const json::Error& error) {
      reason = protocol_error(error.what());
    }
    const Lock lock(mutex_);
    next_attempt = on_disconnected(reason);
  }
}

// Returns once the client has been closed, and throws when the connection ends first.
void Engine::serve(Link& link, std::chrono::seconds keep_alive_period) {
  KeepAlive keep_alive(keep_alive_period, Clock::now());
  ByteBuffer out;
  for (;;) {
    const size_t held_up_bytes = link.unsent_bytes();
    const bool has_room = held_up_bytes < kMaxUnsentBytes;
    Lock lock(mutex_);
    while (const std::optional<Frame> frame = link.next_frame()) on_frame(*frame);
    const bool leaving = ended_.has_value();
    Instant deadline = collect_output(out, Clock::now(), has_room && !leaving);
    dispatch_outcomes();
    wake_waiters();
    network_sleeps_ = true;
    lock.unlock();

    if (!leaving) deadline = std::min(deadline, keep_alive.update(out, Clock::now(), link));
    link.queue(out.view());
    out.clear();
    if (leaving) break;
    // A full socket takes more only once the other side has. On a slow link that is the only sign of life,
    // since the PINGs wait behind the upload.
    if (link.write() && held_up_bytes > 0) keep_alive.note_sign_of_life(Clock::now());
    const bool room_has_opened = !has_room && link.unsent_bytes() < kMaxUnsentBytes;
    if (!room_has_opened && link.wait(deadline, &work_signal_)) work_signal_.clear();
    if (link.read()) keep_alive.note_sign_of_life(Clock::now());
  }
  link.disconnect(Clock::now() + kGoodbyeTimeout);
}

// Returns when there will be more, if nothing else happens.
Instant Engine::collect_output(ByteBuffer& out, Instant now, bool with_publishes) {
  Instant deadline = kNever;
  if (with_publishes) {
    live_.write(out);
    reliable_.write(out, now);
    deadline = reliable_.next_deadline();
  }
  for (const auto& receiver : receivers_) {
    receiver->write(out, now, last_subscription_id_);
    deadline = std::min(deadline, receiver->next_deadline());
  }
  for (auto& [id, call] : calls_) {
    if (!std::exchange(call.sent, true)) out.append(call.frame.view());
  }
  return deadline;
}

void Engine::on_connected(const SessionTerms& terms) {
  terms_ = terms;
  connected_ = true;
  failed_attempts_ = 0;
  reliable_.connected(terms);
  if (options_.on_connected) notify([this] { options_.on_connected(); });
}

// Returns when to try again.
std::optional<Instant> Engine::on_disconnected(const Error& error) {
  connected_ = false;
  network_sleeps_ = false;
  const Instant next_attempt = Clock::now() + error.retry_after().value_or(std::chrono::milliseconds(0)) +
                               reconnect_delay(options_, failed_attempts_++);
  // A constructor that waits is told at once that nobody is there, but sits out a busy broker for a while.
  const bool constructor_gives_up =
      !terms_ && !options_.start_offline &&
      (!error.retry_after() || next_attempt - created_at_ > options_.connect_timeout);
  if (!error.retryable() || !options_.reconnect || constructor_gives_up) end(error);

  live_.disconnected();
  for (const auto& receiver : receivers_) receiver->disconnected();
  for (auto& [id, call] : calls_) {
    if (!call.sent || call.response || ended_) continue;
    if (call.resend == Resend::after_reconnect) {
      call.sent = false;
    } else {
      call.response = {id, Error(code::kConnectionLost, concat(error.what(), "; the outcome is unknown"))};
    }
  }
  dispatch_outcomes();
  wake_waiters();
  if (ended_) return std::nullopt;
  if (options_.on_disconnected) notify([this, error] { options_.on_disconnected(error); });
  return next_attempt;
}

Receiver* Engine::find_receiver(uint64_t subscription_id) const {
  for (const auto& receiver : receivers_) {
    if (receiver->id() == subscription_id && subscription_id != 0) return receiver.get();
  }
  return nullptr;
}

void Engine::on_frame(const Frame& frame) {
  switch (frame.type) {
    case FrameType::message: {
      const std::optional<wire::Message> message = wire::parse_message(frame.flags, frame.body);
      if (!message) throw protocol_error("a malformed MESSAGE");
      if (Receiver* receiver = find_receiver(message->subscription_id)) receiver->on_message(*message);
      break;
    }
    case FrameType::puback:
      for (ByteReader reader(frame.body); !reader.at_end();) {
        const auto publish_id = reader.read<uint64_t>();
        const auto sequence = reader.read<uint64_t>();
        if (!reader.ok()) throw protocol_error("a malformed PUBACK");
        reliable_.on_stored(publish_id, sequence);
      }
      break;
    case FrameType::pong:
      live_.on_pong(frame.body);
      break;
    case FrameType::suback:
    case FrameType::unsuback:
    case FrameType::gap:
      on_subscription_frame(frame);
      break;
    case FrameType::response: {
      Response response = Response::parse(frame.body);
      if (const auto call = calls_.find(response.id); call != calls_.end())
        call->second.response = std::move(response);
      break;
    }
    case FrameType::error:
      on_error_frame(frame);
      break;
    default:  // A later broker may know more types.
      break;
  }
}

void Engine::on_subscription_frame(const Frame& frame) {
  const json::Object body = json::parse_object(frame.body);
  Receiver* receiver = find_receiver(body.integer("subscriptionId"));
  if (receiver == nullptr) return;
  if (frame.type == FrameType::suback) {
    receiver->on_suback(body);
  } else if (frame.type == FrameType::unsuback) {
    receiver->on_unsuback();
  } else {
    receiver->on_gap({printable(body.string("reason"), 64), body.integer("messages"),
                      body.optional_integer("throughOffset")});
  }
}

void Engine::on_error_frame(const Frame& frame) {
  const json::Object body = json::parse_object(frame.body);
  const Error error = broker_error(body);
  if ((frame.flags & wire::flag::kFatal) != 0) throw Error(error);
  const Instant retry_at = Clock::now() + error.retry_after().value_or(std::chrono::milliseconds(0));

  if (const auto publish_id = body.optional_integer("publishId")) {
    if (!error.retry_after()) {
      reliable_.on_refused(*publish_id, error);
    } else if (reliable_.on_deferred(*publish_id, retry_at)) {
      report(error);
    }
  } else if (const auto subscription_id = body.optional_integer("subscriptionId")) {
    Receiver* receiver = find_receiver(*subscription_id);
    if (receiver == nullptr) return;
    if (error.retry_after() || receiver->info() || options_.start_offline) report(error);
    if (error.retry_after()) {
      receiver->retry_at(retry_at);
    } else {
      // After a takeover too: subscribing again would only take it back, for ever.
      receiver->abandon(error);
    }
  } else if (body.has("topic")) {
    note_publish_failure(error);
  } else {
    report(error);
  }
}

}  // namespace pssp::client
