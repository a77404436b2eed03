#include <pthread.h>

#include <algorithm>

#include "client/engine.h"
#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

std::chrono::milliseconds delay_after_attempt(const SubscribeOptions& options, unsigned attempt) {
  constexpr unsigned kMaxDoublings = 22;
  const auto first = std::min(options.retry_delay, std::chrono::milliseconds(wire::kMaxNackDelayMs));
  return std::min(first * (1 << std::min(std::max(attempt, 1U) - 1, kMaxDoublings)), options.max_retry_delay);
}

Error gap_error(const std::string& filter, const Gap& gap) {
  return {code::kGap,
          concat("missed ", gap.messages == 0 ? "an unknown number of" : concat(gap.messages),
                 gap.messages == 1 ? " message on " : " messages on ", filter, " (", gap.reason, ")")};
}

}  // namespace

Subscription Engine::subscribe(std::string filter, SubscribeOptions options, MessageHandler handler) {
  if (!handler) throw invalid_request("a subscription needs a handler");
  if (options.worker_id.empty()) options.worker_id = login_.client_id();
  // Only the threads hold the user's functions, so what those have captured is freed when it ends.
  const auto handlers =
      std::make_shared<const Handlers>(Handlers{std::move(handler), std::exchange(options.on_gap, {})});
  Subscription subscription;
  subscription.engine_ = shared_from_this();
  subscription.receiver_ = std::make_shared<Receiver>(std::move(filter), std::move(options));
  Receiver& receiver = *subscription.receiver_;
  join_finished_handlers();

  Lock lock(mutex_);
  throw_if_ended();
  if (closing_) throw closed_error();
  receivers_.push_back(subscription.receiver_);
  try {
    handler_threads_.reserve(handler_threads_.size() + receiver.options().concurrency);
    for (unsigned count = 0; count < receiver.options().concurrency; ++count) {
      handler_threads_.push_back({subscription.receiver_, std::thread([this, subscription, handlers] {
                                    run_handlers(subscription, *handlers);
                                  })});
    }
  } catch (const std::system_error& error) {
    receiver.abandon(configuration_error(concat("cannot start a handler thread: ", error.what())));
  }
  wake_network();
  const auto is_answered = [&] { return options_.start_offline || receiver.info() || !receiver.is_active(); };
  wait_until(lock, deadline_after(options_.request_timeout), is_answered);
  if (receiver.info() || (options_.start_offline && receiver.is_active())) return subscription;

  receiver.stop(false);
  wake_network();
  wake_waiters();
  if (receiver.error()) throw Error(*receiver.error());
  throw closing_ ? closed_error() : request_timed_out("SUBSCRIBE");
}

void Engine::join_finished_handlers() {
  std::vector<HandlerThread> finished;
  {
    const Lock lock(mutex_);
    const auto first =
        std::partition(handler_threads_.begin(), handler_threads_.end(),
                       [](const HandlerThread& handler) { return !handler.receiver->has_finished(); });
    finished.assign(std::make_move_iterator(first), std::make_move_iterator(handler_threads_.end()));
    handler_threads_.erase(first, handler_threads_.end());
  }
  for (HandlerThread& handler : finished) handler.thread.join();
}

void Engine::run_handlers(const Subscription& subscription, const Handlers& handlers) {
  pthread_setname_np(pthread_self(), "pssp-handler");
  Receiver& receiver = *subscription.receiver_;
  current_thread_owner = this;
  current_thread_receiver = &receiver;
  const SubscribeOptions& options = receiver.options();
  Lock lock(mutex_);
  for (;;) {
    receiver.changed.wait(lock, [&] { return receiver.has_item() || receiver.has_finished(); });
    if (!receiver.has_item()) return;
    const Instant deadline_before = receiver.next_deadline();
    Receiver::Item item = receiver.take(Clock::now());
    if (receiver.next_deadline() < deadline_before) wake_network();
    lock.unlock();

    Message* message = std::get_if<Message>(&item);
    if (message != nullptr) message->subscription_ = subscription;
    const std::optional<Error> failure = handle(receiver, handlers, item);

    lock.lock();
    if (failure) {
      report(*failure);
      receiver.finish(item, Answer::nack,
                      delay_after_attempt(options, message != nullptr ? message->attempt : 0));
    } else {
      receiver.finish(item, options.manual_ack ? std::nullopt : std::optional(Answer::ack), {});
    }
    if (!receiver.is_active()) wake_waiters();
    if (!receiver.is_active() || (message != nullptr && message->qos == 1)) wake_network();
  }
}

std::optional<Error> Engine::handle(const Receiver& receiver, const Handlers& handlers,
                                    const Receiver::Item& item) {
  const Message* message = std::get_if<Message>(&item);
  std::string reason = "unknown exception";
  try {
    if (message != nullptr) {
      handlers.on_message(*message);
    } else if (handlers.on_gap) {
      handlers.on_gap(std::get<Gap>(item));
    } else {
      return gap_error(receiver.filter(), std::get<Gap>(item));
    }
    return std::nullopt;
  } catch (const std::exception& error) {
    reason = printable(error.what());
  } catch (...) {  // NOLINT(bugprone-empty-catch): `reason` says so.
  }
  const std::string subject = message == nullptr  ? "a gap"
                              : message->qos == 0 ? printable(message->topic)
                                                  : concat(printable(message->topic), " #", message->sequence,
                                                           " (attempt ", message->attempt, ")");
  return Error(code::kHandlerFailed, concat("handling ", subject, " failed: ", reason));
}

bool Engine::handlers_are_idle() const {
  return std::all_of(receivers_.begin(), receivers_.end(), [](const auto& receiver) {
    return receiver->running() == (receiver.get() == current_thread_receiver ? 1 : 0);
  });
}

SubscriptionInfo Engine::info(const Receiver& receiver) const {
  const Lock lock(mutex_);
  return receiver.info().value_or(SubscriptionInfo{});
}

void Engine::answer(const Message& message, Answer answer, std::chrono::milliseconds delay) {
  if (message.delivery_id_ == 0) return;
  Engine& engine = *message.subscription_.engine_;
  const Lock lock(engine.mutex_);
  message.subscription_.receiver_->answer(message, answer, delay);
  engine.wake_network();
}

void Engine::drain(Receiver& receiver, std::chrono::milliseconds timeout) {
  Lock lock(mutex_);
  receiver.drain();
  wake_network();
  wake_waiters();
  if (is_own_thread() || wait_until(lock, deadline_after(timeout), [&] { return receiver.has_finished(); }))
    return;
  lock.unlock();
  unsubscribe(receiver, false);
}

void Engine::unsubscribe(Receiver& receiver, bool forget) {
  Lock lock(mutex_);
  receiver.stop(forget);
  wake_network();
  wake_waiters();
  if (is_own_thread()) return;
  // The wait for UNSUBACK is bounded by the keepalive, which ends a connection that has gone silent.
  changed_.wait(lock, [&] { return receiver.has_finished(); });
  if (forget && receiver.error()) throw Error(*receiver.error());
}

void Engine::wait(const Receiver& receiver) {
  if (current_thread_receiver == &receiver)
    throw invalid_request("a handler cannot wait for its own subscription");
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return receiver.has_finished(); });
  if (receiver.error()) throw Error(*receiver.error());
}

}  // namespace pssp::client
