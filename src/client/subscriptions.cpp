#include "client/subscriptions.h"

#include <algorithm>

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

std::chrono::milliseconds delay_after_attempt(const SubscribeOptions& options, unsigned attempt) {
  constexpr unsigned kMaxDoublings = 22;
  const auto first = std::min(options.retry_delay, std::chrono::milliseconds(wire::kMaxNackDelayMs));
  return std::min(first * (1 << std::min(std::max(attempt, 1U) - 1, kMaxDoublings)), options.max_retry_delay);
}

std::string subject_of(const Receiver::Item& item) {
  const Message* message = std::get_if<Message>(&item);
  if (message == nullptr)
    return std::holds_alternative<Gap>(item) ? "a gap" : "the end of the retained values";
  if (message->qos == 0) return printable(message->topic);
  return concat(printable(message->topic), " #", message->sequence, " (attempt ", message->attempt, ")");
}

Error gap_error(const std::string& filter, const Gap& gap) {
  return {code::kGap,
          concat("missed ", gap.messages == 0 ? "an unknown number of" : concat(gap.messages),
                 gap.messages == 1 ? " message on " : " messages on ", filter, " (", gap.reason, ")")};
}

}  // namespace

// Threads are left only if the client was destroyed by one of them, and then they are all but finished.
Subscriptions::~Subscriptions() {
  for (HandlerThread& handler : handler_threads_) handler.thread.detach();
}

Subscription Subscriptions::start(std::shared_ptr<Engine> engine, std::string filter,
                                  SubscribeOptions options, MessageHandler handler) {
  if (!handler) throw invalid_request("a subscription needs a handler");
  // Only the threads hold the user's functions, so what those have captured is freed when it ends.
  const auto handlers = std::make_shared<const Handlers>(Handlers{
      std::move(handler), std::exchange(options.on_gap, {}), std::exchange(options.on_retained_end, {})});
  Subscription subscription;
  subscription.engine_ = std::move(engine);
  subscription.receiver_ = std::make_shared<Receiver>(std::move(filter), std::move(options));
  Receiver& receiver = *subscription.receiver_;
  join_finished_handlers();

  const Lock lock = monitor_.lock();
  monitor_.throw_if_ended();
  if (closing_) throw closed_error();
  if (const std::optional<Error> error = features_ ? receiver.meet(*features_) : std::nullopt)
    throw Error(*error);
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
  monitor_.wake_network();
  return subscription;
}

Subscription Subscriptions::subscribe(std::shared_ptr<Engine> engine, std::string filter,
                                      SubscribeOptions options, MessageHandler handler) {
  Subscription subscription =
      start(std::move(engine), std::move(filter), std::move(options), std::move(handler));
  Receiver& receiver = *subscription.receiver_;
  Lock lock = monitor_.lock();
  const auto is_answered = [&] { return options_.start_offline || receiver.info() || !receiver.is_active(); };
  monitor_.wait_until(lock, deadline_after(options_.request_timeout), is_answered);
  if (receiver.info() || (options_.start_offline && receiver.is_active())) return subscription;

  receiver.stop(false);
  monitor_.wake_network();
  wake_waiters();
  if (receiver.error()) throw Error(*receiver.error());
  throw closing_ ? closed_error() : request_timed_out("SUBSCRIBE");
}

void Subscriptions::join_finished_handlers() {
  std::vector<HandlerThread> finished;
  {
    const Lock lock = monitor_.lock();
    const auto first =
        std::partition(handler_threads_.begin(), handler_threads_.end(),
                       [](const HandlerThread& handler) { return !handler.receiver->has_finished(); });
    finished.assign(std::make_move_iterator(first), std::make_move_iterator(handler_threads_.end()));
    handler_threads_.erase(first, handler_threads_.end());
  }
  for (HandlerThread& handler : finished) handler.thread.join();
}

void Subscriptions::join_handlers() {
  Lock lock = monitor_.lock();
  std::vector<HandlerThread> handlers = std::exchange(handler_threads_, {});
  lock.unlock();
  for (HandlerThread& handler : handlers) handler.thread.join();
}

void Subscriptions::run_handlers(const Subscription& subscription, const Handlers& handlers) {
  monitor_.adopt_thread("pssp-handler");
  Receiver& receiver = *subscription.receiver_;
  thread_receiver = &receiver;
  const SubscribeOptions& options = receiver.options();
  Lock lock = monitor_.lock();
  for (;;) {
    receiver.changed.wait(lock, [&] { return receiver.has_item() || receiver.has_finished(); });
    if (!receiver.has_item()) return;
    const Instant now = Clock::now();
    if (receiver.holds_handlers_back(now)) {
      receiver.changed.wait(lock);
      continue;
    }
    const Instant deadline_before = receiver.next_deadline();
    Receiver::Item item = receiver.take(now);
    if (receiver.next_deadline() < deadline_before) monitor_.wake_network();
    lock.unlock();

    Message* message = std::get_if<Message>(&item);
    if (message != nullptr) message->subscription_ = subscription;
    thread_message = message;
    const std::optional<HandlerFailure> failure = handle(receiver, handlers, item);
    thread_message = nullptr;

    lock.lock();
    if (failure) {
      callbacks_.report(failure->error);
      receiver.finish(
          item, Answer::nack,
          {delay_after_attempt(options, message != nullptr ? message->attempt : 0), failure->reason});
    } else {
      receiver.finish(item, options.manual_ack ? std::nullopt : std::optional(Answer::ack), {});
    }
    if (!receiver.is_active()) wake_waiters();
    if (!receiver.is_active() || (message != nullptr && message->qos == 1)) monitor_.wake_network();
  }
}

std::optional<Subscriptions::HandlerFailure> Subscriptions::handle(const Receiver& receiver,
                                                                   const Handlers& handlers,
                                                                   const Receiver::Item& item) {
  const Message* message = std::get_if<Message>(&item);
  const Gap* gap = std::get_if<Gap>(&item);
  std::string reason = "unknown exception";
  try {
    if (message != nullptr) {
      handlers.on_message(*message);
    } else if (gap != nullptr) {
      if (!handlers.on_gap) return HandlerFailure{gap_error(receiver.filter(), *gap), {}};
      handlers.on_gap(*gap);
    } else if (std::get<EndMarker>(item) == EndMarker::retained && handlers.on_retained_end) {
      handlers.on_retained_end();
    }
    return std::nullopt;
  } catch (const std::exception& error) {
    reason = error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch): `reason` says so.
  }
  return HandlerFailure{
      Error(code::kHandlerFailed, concat("handling ", subject_of(item), " failed: ", printable(reason))),
      reason};
}

bool Subscriptions::has_waiting_caller(const Receiver& receiver) const {
  return !receiver.info() && !options_.start_offline;
}

bool Subscriptions::handlers_are_idle() const {
  return std::all_of(receivers_.begin(), receivers_.end(), [](const auto& receiver) {
    return receiver->running() == (receiver.get() == thread_receiver ? 1 : 0);
  });
}

SubscriptionInfo Subscriptions::info(const Receiver& receiver) const {
  const Lock lock = monitor_.lock();
  return receiver.info().value_or(SubscriptionInfo{});
}

void Subscriptions::answer(const Message& message, Answer answer, Refusal refusal) {
  const Lock lock = monitor_.lock();
  message.subscription_.receiver_->answer(message, answer, refusal);
  monitor_.wake_network();
}

void Subscriptions::refuse_own_message() {
  if (!monitor_.is_own_thread() || thread_message == nullptr) return;
  answer(*thread_message, Answer::nack,
         {delay_after_attempt(thread_receiver->options(), thread_message->attempt),
          "the handler ended its client"});
}

void Subscriptions::drain(Receiver& receiver, std::chrono::milliseconds timeout) {
  Lock lock = monitor_.lock();
  receiver.drain();
  monitor_.wake_network();
  wake_waiters();
  if (monitor_.is_own_thread() ||
      monitor_.wait_until(lock, deadline_after(timeout), [&] { return receiver.has_finished(); }))
    return;
  lock.unlock();
  unsubscribe(receiver, false);
}

void Subscriptions::unsubscribe(Receiver& receiver, bool forget) {
  Lock lock = monitor_.lock();
  receiver.stop(forget);
  monitor_.wake_network();
  wake_waiters();
  if (monitor_.is_own_thread()) return;
  // The wait for UNSUBACK is bounded by the keepalive, which ends a connection that has gone silent.
  monitor_.wait_until(lock, kNever, [&] { return receiver.has_finished(); });
  if (forget && receiver.error()) throw Error(*receiver.error());
}

void Subscriptions::wait(const Receiver& receiver) {
  if (thread_receiver == &receiver) throw invalid_request("a handler cannot wait for its own subscription");
  Lock lock = monitor_.lock();
  monitor_.wait_until(lock, kNever, [&] { return receiver.has_finished(); });
  if (receiver.error()) throw Error(*receiver.error());
}

void Subscriptions::finish(Lock& lock, Instant deadline) {
  closing_ = true;
  for (const auto& receiver : receivers_) receiver->stop(false);
  wake_waiters();
  monitor_.wake_network();
  monitor_.wait_until(lock, deadline, [&] { return monitor_.ended() || handlers_are_idle(); });
}

void Subscriptions::abandon_all(const Error& reason) {
  for (const auto& receiver : receivers_) receiver->abandon(reason);
}

void Subscriptions::wake_waiters() {
  bool any_has_finished = false;
  for (const auto& receiver : receivers_) {
    if (receiver->has_item() || receiver->has_finished()) receiver->changed.notify_all();
    any_has_finished |= receiver->has_finished();
  }
  if (any_has_finished) {
    std::erase_if(by_id_, [](const auto& entry) { return entry.second->has_finished(); });
    std::erase_if(receivers_, [](const auto& receiver) { return receiver->has_finished(); });
  }
  monitor_.wake_callers();
}

void Subscriptions::on_connected(const Features& features) {
  features_ = features;
  for (const auto& receiver : receivers_) {
    const std::optional<Error> error = receiver->meet(features);
    if (error && !has_waiting_caller(*receiver)) callbacks_.report(*error);
  }
}

Instant Subscriptions::write(ByteBuffer& out, Instant now) {
  Instant deadline = kNever;
  awaits_write_ = false;
  for (const auto& receiver : receivers_) {
    const uint32_t id_before = receiver->id();
    receiver->write(out, now, last_subscription_id_);
    if (receiver->id() != id_before) by_id_[receiver->id()] = receiver.get();
    deadline = std::min(deadline, receiver->next_deadline());
    awaits_write_ |= receiver->awaits_write();
  }
  return deadline;
}

void Subscriptions::on_written(Instant now) {
  for (const auto& receiver : receivers_) {
    if (!receiver->awaits_write()) continue;
    receiver->on_written(now);
    if (receiver->has_item()) receiver->changed.notify_all();
  }
}

Receiver* Subscriptions::find(uint64_t subscription_id) const {
  const auto found = by_id_.find(subscription_id);
  return found != by_id_.end() && found->second->id() == subscription_id ? found->second : nullptr;
}

void Subscriptions::on_message(const Frame& frame) {
  const std::optional<wire::Message> message = wire::parse_message(frame.flags, frame.body);
  if (!message) throw protocol_error("a malformed MESSAGE");
  if (Receiver* receiver = find(message->subscription_id)) receiver->on_message(*message);
}

void Subscriptions::on_control_frame(const Frame& frame) {
  const json::Object body = json::parse_object(frame.body);
  Receiver* receiver = find(body.integer("subscriptionId"));
  if (receiver == nullptr) return;
  if (frame.type == wire::FrameType::suback) {
    receiver->on_suback(body);
  } else if (frame.type == wire::FrameType::unsuback) {
    receiver->on_unsuback();
  } else if (frame.type == wire::FrameType::end) {
    if (body.string("of") == "retained") receiver->on_end_marker(EndMarker::retained);
    if (body.string("of") == "until") receiver->on_end_marker(EndMarker::until);
  } else {
    receiver->on_gap({printable(body.string("reason"), 64), body.integer("messages"),
                      body.optional_integer("throughOffset")});
  }
}

void Subscriptions::on_refused(uint64_t subscription_id, const Error& error, Instant now) {
  Receiver* receiver = find(subscription_id);
  if (receiver == nullptr) return;
  by_id_.erase(subscription_id);
  const std::optional<std::chrono::milliseconds> retry_after = error.retry_after();
  if (retry_after || !has_waiting_caller(*receiver)) callbacks_.report(error);
  if (retry_after) {
    receiver->retry_at(now + *retry_after);
  } else {
    // After a takeover too: subscribing again would only take it back, for ever.
    receiver->abandon(error);
  }
}

void Subscriptions::on_disconnected() {
  features_.reset();
  by_id_.clear();
  for (const auto& receiver : receivers_) {
    const bool was_active = receiver->is_active();
    receiver->disconnected();
    const std::optional<Error>& error = receiver->error();
    if (was_active && error) callbacks_.report(*error);
  }
}

}  // namespace pssp::client
