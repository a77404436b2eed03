#include "client/engine.h"
#include "client/errors.h"

namespace pssp::client {

bool Engine::has_room(int qos, size_t bytes) const {
  const auto fits = [&](size_t used) { return used == 0 || used + bytes <= options_.max_buffered_bytes; };
  if (qos == 0) return fits(live_.bytes());
  // Slow callbacks slow the publisher too, unless it is one of them.
  const bool is_callback = is_own_thread() && current_thread_receiver == nullptr;
  const size_t messages = reliable_.size() + (is_callback ? 0 : outcomes_queued_ - outcomes_run_);
  return fits(reliable_.bytes()) && (messages == 0 || messages < options_.max_buffered_messages);
}

void Engine::publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
                     PublishObserver observer) {
  const Publication publication(topic, payload, options);
  if (options.qos == 0 && observer.on_done)
    throw invalid_request("QoS 0 has no outcome to wait for: use flush()");
  const size_t bytes = topic.size() + publication.headers.size() + payload.size();
  const Instant deadline = deadline_after(options.timeout);

  Lock lock(mutex_);
  if (!wait_until(lock, deadline, [&] { return ended_ || has_room(options.qos, bytes); })) {
    throw Error(code::kTimeout, "the publish buffer is full; the message was not queued");
  }
  throw_if_ended();
  if (terms_ && payload.size() > terms_->max_payload_bytes) {
    throw payload_too_large(payload.size(), terms_->max_payload_bytes);
  }
  if (options.qos == 0) {
    live_.add(publication);
  } else {
    reliable_.add(publication, std::move(observer));
  }
  wake_network();
}

PublishResult Engine::publish_and_wait(std::string_view topic, std::string_view payload,
                                       const PublishOptions& options) {
  const Instant deadline = deadline_after(options.timeout);
  // Shared, because after a timeout the outcome comes later than this call's end.
  const auto result = std::make_shared<std::optional<PublishResult>>();
  publish(topic, payload, options,
          {.on_done = [result](const PublishResult& outcome) { *result = outcome; }, .is_internal = true});
  Lock lock(mutex_);
  if (!wait_until(lock, deadline, [&] { return result->has_value(); })) {
    throw Error(code::kTimeout, "the broker has not confirmed the message in time; it stays queued");
  }
  if (const std::optional<Error>& error = result->value().error) throw Error(*error);
  return result->value();
}

void Engine::flush(std::optional<std::chrono::milliseconds> timeout) {
  const Instant deadline = deadline_after(timeout);
  Lock lock(mutex_);
  const uint64_t reliable_target = reliable_.added();
  const uint64_t live_target = live_.request_confirmation();
  wake_network();
  const auto is_confirmed = [&] {
    return reliable_.retired() >= reliable_target && live_.retired() >= live_target;
  };
  bool in_time = wait_until(lock, deadline, [&] { return ended_ || is_confirmed(); });
  if (in_time && !is_own_thread()) {
    const uint64_t outcomes_target = outcomes_queued_;
    in_time = wait_until(lock, deadline, [&] { return outcomes_run_ >= outcomes_target; });
  }
  if (const std::optional<Error> failure = std::exchange(publish_failure_, std::nullopt))
    throw Error(*failure);
  throw_if_ended();
  if (!in_time) throw Error(code::kTimeout, "the broker has not confirmed everything in time");
}

void Engine::dispatch_outcomes() {
  for (PublishOutcome& outcome : reliable_.outcomes()) {
    if (outcome.observer.is_internal) {
      outcome.observer.on_done(outcome.result);
    } else if (outcome.observer.on_done) {
      outcomes_.push_back(std::move(outcome));
      ++outcomes_queued_;
    } else if (outcome.result.error) {
      note_publish_failure(*outcome.result.error);
    }
  }
  reliable_.outcomes().clear();
  if (!outcomes_.empty()) callbacks_changed_.notify_one();
}

void Engine::note_publish_failure(const Error& error) {
  if (!publish_failure_) publish_failure_ = error;
  report(error);
}

}  // namespace pssp::client
