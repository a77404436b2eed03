#include "client/publisher.h"

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {

Publisher::Publisher(Monitor& monitor, Callbacks& callbacks, const ClientOptions& options,
                     std::function<void(const Error&)> fail)
    : monitor_(monitor), callbacks_(callbacks), options_(options) {
  if (options.spool_directory.empty()) return;
  const auto on_failure = [this, fail = std::move(fail)](const Error& error) {
    if (!failure_) failure_ = error;
    fail(error);
  };
  spooler_ = std::make_unique<Spooler>(
      monitor, reliable_, options,
      Spooler::Listener{[this](PublishOutcome outcome) { dispatch(std::move(outcome)); }, on_failure});
}

bool Publisher::has_room(int qos, size_t bytes) const {
  const auto fits = [&](size_t used) { return used == 0 || used + bytes <= options_.max_buffered_bytes; };
  if (qos == 0) return fits(live_.bytes());
  // Slow callbacks slow the publisher too, unless it is one of them.
  const uint64_t waiting_callbacks = callbacks_.outcomes_added() - callbacks_.outcomes_run();
  const size_t messages =
      (spooler_ ? 0 : reliable_.size()) + (callbacks_.is_current_thread() ? 0 : waiting_callbacks);
  return fits(spooler_ ? spooler_->unwritten_bytes() : reliable_.bytes()) &&
         (messages == 0 || messages < options_.max_buffered_messages);
}

void Publisher::check_publish_id(uint64_t publish_id) const {
  if (!last_chosen_id_) return;
  if ((publish_id == 0) != (*last_chosen_id_ == 0))
    throw invalid_request("give publish_id for every QoS 1 message of a client, or for none");
  if (publish_id != 0 && publish_id <= *last_chosen_id_)
    throw invalid_request(concat("publish_id must be above the previous one, ", *last_chosen_id_));
}

void Publisher::publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
                        PublishObserver observer) {
  const Publication publication(topic, payload, options);
  if (options.qos == 0 && observer.on_done)
    throw invalid_request("QoS 0 has no outcome to wait for: use flush()");
  const Instant deadline = deadline_after(options.timeout);
  Lock lock = monitor_.lock();
  const uint64_t spooled_id = add(lock, publication, std::move(observer), deadline);
  if (spooled_id != 0 && options.wait_for_spool) spooler_->wait_until_written(lock, spooled_id);
}

uint64_t Publisher::add(Lock& lock, const Publication& publication, PublishObserver observer,
                        Instant deadline) {
  const size_t payload_bytes = publication.payload.size();
  const size_t bytes = publication.topic.size() + publication.headers.size() + payload_bytes;
  if (!monitor_.wait_until(lock, deadline,
                           [&] { return monitor_.ended() || has_room(publication.qos, bytes); })) {
    throw Error(code::kTimeout, "the publish buffer is full; the message was not queued");
  }
  monitor_.throw_if_ended();
  if (max_payload_bytes_ && payload_bytes > *max_payload_bytes_)
    throw payload_too_large(payload_bytes, *max_payload_bytes_);
  if (publication.retain && !may_retain_) throw unsupported(wire::feature::kRetained);
  if (publication.qos == 0) {
    live_.add(publication);
    monitor_.wake_network();
    return 0;
  }
  check_publish_id(publication.publish_id);
  uint64_t spooled_id = 0;
  if (spooler_) {
    spooled_id = spooler_->add(publication, std::move(observer));
  } else {
    reliable_.add(publication, std::move(observer));
    monitor_.wake_network();
  }
  last_chosen_id_ = publication.publish_id;
  return spooled_id;
}

PublishResult Publisher::publish_and_wait(std::string_view topic, std::string_view payload,
                                          const PublishOptions& options) {
  const Instant deadline = deadline_after(options.timeout);
  // Shared, because after a timeout the outcome comes later than this call's end.
  const auto result = std::make_shared<std::optional<PublishResult>>();
  publish(topic, payload, options,
          {.on_done = [result](const PublishResult& outcome) { *result = outcome; }, .is_internal = true});
  Lock lock = monitor_.lock();
  if (!monitor_.wait_until(lock, deadline, [&] { return result->has_value(); })) {
    throw Error(code::kTimeout, "the broker has not confirmed the message in time; it stays queued");
  }
  if (const std::optional<Error>& error = result->value().error) throw Error(*error);
  return result->value();
}

void Publisher::flush(std::optional<std::chrono::milliseconds> timeout) {
  const Instant deadline = deadline_after(timeout);
  Lock lock = monitor_.lock();
  const uint64_t reliable_target = added();
  const uint64_t live_target = live_.request_confirmation();
  monitor_.wake_network();
  const auto is_confirmed = [&] { return retired() >= reliable_target && live_.retired() >= live_target; };
  bool in_time = monitor_.wait_until(lock, deadline, [&] { return monitor_.ended() || is_confirmed(); });
  if (in_time && !monitor_.is_own_thread()) {
    const uint64_t outcomes_target = callbacks_.outcomes_added();
    in_time =
        monitor_.wait_until(lock, deadline, [&] { return callbacks_.outcomes_run() >= outcomes_target; });
  }
  if (const std::optional<Error> failure = take_failure()) throw Error(*failure);
  monitor_.throw_if_ended();
  if (!in_time) throw Error(code::kTimeout, "the broker has not confirmed everything in time");
}

size_t Publisher::max_payload_bytes() const {
  const Lock lock = monitor_.lock();
  return max_payload_bytes_.value_or(0);
}

uint64_t Publisher::last_publish_id() const {
  const Lock lock = monitor_.lock();
  return spooler_ ? spooler_->last_id() : reliable_.mark();
}

uint64_t Publisher::pending() const {
  const Lock lock = monitor_.lock();
  return added() - retired() + live_.unwritten();
}

void Publisher::finish(Lock& lock, Instant deadline) {
  const uint64_t live_target = live_.request_confirmation();
  monitor_.wake_network();
  monitor_.wait_until(lock, deadline, [&] {
    const bool is_safe = retired() == added() || (spooler_ && is_unreachable_);
    return monitor_.ended() || (is_safe && live_.retired() >= live_target);
  });
}

void Publisher::on_ended(const Error& reason) {
  // After a failure, the QoS 0 messages that were written count as lost with the connection.
  const bool failed = reason.kind() != Error::Kind::closed;
  const size_t unconfirmed = reliable_.fail_all(reason) + (failed ? live_.unwritten() : live_.unconfirmed());
  dispatch_outcomes();
  if (spooler_) spooler_->on_ended(reason);
  if (unconfirmed == 0) return;
  note_failure({reason.code(), concat(reason.what(), "; ", unconfirmed, " published ",
                                      unconfirmed == 1 ? "message was" : "messages were", " not confirmed")});
}

void Publisher::on_connected(const SessionTerms& terms) {
  if (spooler_) spooler_->on_connected(terms.last_publish_id);
  is_unreachable_ = false;
  max_payload_bytes_ = terms.max_payload_bytes;
  may_retain_ = terms.features.has(wire::feature::kRetained);
  if (!may_retain_ && live_.drop_retained() > 0) note_failure(unsupported(wire::feature::kRetained));
  reliable_.connected(terms);
}

void Publisher::on_disconnected() {
  is_unreachable_ = true;
  if (spooler_) spooler_->on_disconnected();
  live_.disconnected();
  dispatch_outcomes();
}

Instant Publisher::write(ByteBuffer& out, Instant now) {
  live_.write(out);
  reliable_.write(out, now);
  return reliable_.next_deadline();
}

void Publisher::on_puback(std::string_view body) {
  for (ByteReader reader(body); !reader.at_end();) {
    const auto publish_id = reader.read<uint64_t>();
    const auto sequence = reader.read<uint64_t>();
    if (!reader.ok()) throw protocol_error("a malformed PUBACK");
    reliable_.on_stored(publish_id, sequence);
  }
}

void Publisher::on_refused(uint64_t publish_id, const Error& error, Instant now) {
  const std::optional<std::chrono::milliseconds> retry_after = error.retry_after();
  if (!retry_after) {
    reliable_.on_refused(publish_id, error);
  } else if (reliable_.on_deferred(publish_id, now + *retry_after)) {
    callbacks_.report(error);
  }
}

void Publisher::dispatch_outcomes() {
  for (PublishOutcome& outcome : reliable_.outcomes()) dispatch(std::move(outcome));
  reliable_.outcomes().clear();
}

void Publisher::dispatch(PublishOutcome outcome) {
  const std::optional<Error>& error = outcome.result.error;
  if (outcome.observer.is_internal) {
    outcome.observer.on_done(outcome.result);
  } else if (outcome.observer.on_done) {
    callbacks_.add_outcome(std::move(outcome));
  } else if (error && error->code() == code::kExpired) {
    callbacks_.report(*error);  // The publisher asked for that, so flush() and close() do not throw it.
  } else if (error) {
    note_failure(*error);
  }
}

void Publisher::note_failure(const Error& error) {
  if (!failure_) failure_ = error;
  callbacks_.report(error);
}

}  // namespace pssp::client
