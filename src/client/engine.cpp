#include "client/engine.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>

#include "client/errors.h"
#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::client {
namespace {

using std::chrono::milliseconds;

// Further notices are dropped while a callback is stuck.
constexpr size_t kMaxQueuedNotices = 4096;
constexpr std::chrono::hours kLongestTimeout{24 * 365};

void print_error(const char* message) {
  std::fputs(concat("pssp: ", message, '\n').c_str(), stderr);
}

ClientOptions complete_options(ClientOptions options) {
  if (options.producer_id.empty()) options.producer_id = to_base64url(crypto::random_bytes(16));
  if (!options.on_error) options.on_error = [](const Error& error) { print_error(error.what()); };
  if (!wire::is_valid_name(options.producer_id)) {
    throw configuration_error(concat("producer_id must be ", wire::kNameRule));
  }
  if (options.keep_alive < std::chrono::seconds(1) || options.keep_alive > std::chrono::hours(1)) {
    throw configuration_error("keep_alive must be 1 to 3600 seconds");
  }
  if (options.min_reconnect_delay <= milliseconds(0) ||
      options.max_reconnect_delay < options.min_reconnect_delay ||
      options.max_reconnect_delay > std::chrono::hours(24)) {
    throw configuration_error("the reconnect delays must rise from above 0 to at most a day");
  }
  return options;
}

// There is nobody to throw a callback's exception at, and the other callbacks must still run.
template <typename Callback>
void run_guarded(const Callback& callback) {
  try {
    callback();
  } catch (const std::exception& error) {
    print_error(concat("a callback threw: ", printable(error.what())).c_str());
  } catch (...) {
    print_error("a callback threw");
  }
}

}  // namespace

Engine::Engine(Profile profile, ClientOptions options)
    : options_(complete_options(std::move(options))),
      login_(std::move(profile), options_.producer_id, options_.keep_alive) {}

// Threads are left only if the client was destroyed by one of them, and then they are all but finished.
Engine::~Engine() {
  for (HandlerThread& handler : handler_threads_) handler.thread.detach();
  if (network_thread_.joinable()) network_thread_.detach();
  if (callback_thread_.joinable()) callback_thread_.detach();
}

Instant Engine::deadline_after(std::optional<milliseconds> timeout) {
  return timeout && *timeout < kLongestTimeout ? Clock::now() + std::max(*timeout, milliseconds(0)) : kNever;
}

void Engine::start() try {
  callback_thread_ = std::thread(&Engine::run_callbacks, shared_from_this());
  network_thread_ = std::thread(&Engine::run_network, shared_from_this());
  if (options_.start_offline) return;
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return terms_ || ended_; });
  if (!terms_) throw_if_ended();
} catch (...) {
  close();
  throw;
}

bool Engine::connected() const {
  const Lock lock(mutex_);
  return connected_;
}

size_t Engine::max_payload_bytes() const {
  const Lock lock(mutex_);
  return terms_ ? terms_->max_payload_bytes : 0;
}

void Engine::wait() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return ended_.has_value(); });
  if (ended_->kind() != Error::Kind::closed) throw_if_ended();
}

std::optional<Error> Engine::close() {
  Lock lock(mutex_);
  if (!std::exchange(closing_, true) && !ended_) {
    const Instant deadline = deadline_after(options_.close_timeout);
    for (const auto& receiver : receivers_) receiver->stop(false);
    wake_waiters();
    wake_network();
    wait_until(lock, deadline, [&] { return ended_ || handlers_are_idle(); });
    const uint64_t live_target = live_.request_confirmation();
    wake_network();
    wait_until(lock, deadline,
               [&] { return ended_ || (reliable_.size() == 0 && live_.retired() >= live_target); });
    end(closed_error());
  }
  if (is_own_thread()) {
    // This thread cannot wait for itself; the destructor or another close() does the joining.
    callbacks_may_stop_ = true;
    callbacks_changed_.notify_one();
  } else {
    changed_.wait(lock, [&] { return ended_.has_value(); });
    lock.unlock();
    join_threads();
    lock.lock();
  }
  return std::exchange(publish_failure_, std::nullopt);
}

void Engine::join_threads() {
  const std::lock_guard joining(join_mutex_);
  Lock lock(mutex_);
  std::vector<HandlerThread> handlers = std::exchange(handler_threads_, {});
  lock.unlock();
  if (network_thread_.joinable()) network_thread_.join();
  for (HandlerThread& handler : handlers) handler.thread.join();
  lock.lock();
  callbacks_may_stop_ = true;
  callbacks_changed_.notify_one();
  lock.unlock();
  if (callback_thread_.joinable()) callback_thread_.join();
}

void Engine::end(const Error& reason) {
  if (ended_) return;
  ended_ = reason;
  const bool failed = reason.kind() != Error::Kind::closed;
  const bool constructor_throws = !terms_ && !options_.start_offline;
  if (failed && !constructor_throws) report(reason);

  // After a failure, the QoS 0 messages that were written count as lost with the connection.
  const size_t unconfirmed = reliable_.fail_all(reason) + (failed ? live_.unwritten() : live_.unconfirmed());
  dispatch_outcomes();
  if (unconfirmed > 0) {
    note_publish_failure(
        {reason.code(), concat(reason.what(), "; ", unconfirmed, " published ",
                               unconfirmed == 1 ? "message was" : "messages were", " not confirmed")});
  }
  // After close(), the network thread has the last answers to send, and it lets go of the subscriptions.
  if (failed) {
    for (const auto& receiver : receivers_) receiver->abandon(reason);
  }
  end_signal_.raise();
  callbacks_changed_.notify_one();
  wake_network();
  wake_waiters();
}

void Engine::throw_if_ended() const {
  if (ended_) throw Error(*ended_);
}

void Engine::wake_network() {
  if (std::exchange(network_sleeps_, false)) work_signal_.raise();
}

void Engine::wake_waiters() {
  for (const auto& receiver : receivers_) {
    if (receiver->has_item() || receiver->has_finished()) receiver->changed.notify_all();
  }
  std::erase_if(receivers_, [](const auto& receiver) { return receiver->has_finished(); });
  changed_.notify_all();
}

json::Object Engine::request(std::string_view op, json::Object members, Resend resend) {
  const Instant deadline = deadline_after(options_.request_timeout);
  Lock lock(mutex_);
  throw_if_ended();
  const uint64_t id = ++last_call_id_;
  ByteBuffer frame = request_frame(id, op, std::move(members));
  if (frame.size() - wire::kFrameHeaderBytes > wire::kMaxControlFrameBytes) {
    throw invalid_request(concat("a request may have at most ", wire::kMaxControlFrameBytes, " bytes"));
  }
  Call& call = calls_[id] = {.frame = std::move(frame), .resend = resend};
  wake_network();
  wait_until(lock, deadline, [&] { return call.response || ended_; });
  std::optional<Response> response = std::move(call.response);
  calls_.erase(id);
  if (response) return response->take_or_throw();
  throw_if_ended();
  throw request_timed_out(op);
}

void Engine::notify(std::function<void()> notice) {
  if (!notice || notices_.size() >= kMaxQueuedNotices) return;
  notices_.push_back(std::move(notice));
  callbacks_changed_.notify_one();
}

void Engine::report(const Error& error) {
  notify([this, error] { options_.on_error(error); });
}

void Engine::run_callbacks() {
  pthread_setname_np(pthread_self(), "pssp-callbacks");
  current_thread_owner = this;
  std::vector<PublishOutcome> outcomes;
  std::vector<std::function<void()>> notices;
  Lock lock(mutex_);
  for (;;) {
    callbacks_changed_.wait(
        lock, [&] { return !outcomes_.empty() || !notices_.empty() || (callbacks_may_stop_ && ended_); });
    if (outcomes_.empty() && notices_.empty()) return;
    outcomes.swap(outcomes_);
    notices.swap(notices_);
    lock.unlock();
    for (const PublishOutcome& outcome : outcomes)
      run_guarded([&] { outcome.observer.on_done(outcome.result); });
    for (const auto& notice : notices) run_guarded(notice);
    const size_t count = outcomes.size();
    outcomes.clear();
    notices.clear();
    lock.lock();
    outcomes_run_ += count;
    changed_.notify_all();
  }
}

}  // namespace pssp::client
