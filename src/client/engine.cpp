#include "client/engine.h"

#include "client/errors.h"
#include "common/base/text.h"
#include "common/wire/topic.h"

namespace pssp::client {
namespace {

using std::chrono::milliseconds;

ClientOptions complete_options(ClientOptions options) {
  if (!options.spool_directory.empty()) {
    if (!options.producer_id.empty())
      throw configuration_error("a spool keeps its own producer ID, so leave producer_id out");
    options.start_offline = true;
  }
  if (options.producer_id.empty()) options.producer_id = random_producer_id();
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

}  // namespace

Engine::Engine(Profile profile, ClientOptions options)
    : options_(complete_options(std::move(options))),
      callbacks_(monitor_, options_),
      publisher_(monitor_, callbacks_, options_, [this](const Error& reason) { end(reason); }),
      subscriptions_(monitor_, callbacks_, options_),
      requests_(monitor_, options_.request_timeout),
      caller_(monitor_, publisher_, subscriptions_),
      connector_(std::move(profile), options_, {monitor_, callbacks_, publisher_, subscriptions_, requests_},
                 [this](const Error& reason) { end(reason); }) {}

// Threads are left only if the client was destroyed by one of them, and then they are all but finished.
Engine::~Engine() {
  if (network_thread_.joinable()) network_thread_.detach();
  if (spool_thread_.joinable()) spool_thread_.detach();
  if (callback_thread_.joinable()) callback_thread_.detach();
}

void Engine::start() try {
  callback_thread_ = std::thread([engine = shared_from_this()] { engine->callbacks_.run(); });
  if (Spooler* spooler = publisher_.spooler())
    spool_thread_ = std::thread([engine = shared_from_this(), spooler] { spooler->run(); });
  network_thread_ = std::thread([engine = shared_from_this()] { engine->connector_.run(); });
  if (options_.start_offline) return;
  Lock lock = monitor_.lock();
  monitor_.wait_until(lock, kNever, [&] { return connector_.has_ever_connected() || monitor_.ended(); });
  if (!connector_.has_ever_connected()) monitor_.throw_if_ended();
} catch (...) {
  close();
  throw;
}

Subscription Engine::subscribe(std::string filter, SubscribeOptions options, MessageHandler handler) {
  if (options.worker_id.empty()) options.worker_id = connector_.client_id();
  return subscriptions_.subscribe(shared_from_this(), std::move(filter), std::move(options),
                                  std::move(handler));
}

Subscription Engine::respond(std::string filter, SubscribeOptions options, CommandHandler handler) {
  if (!handler) throw invalid_request("a subscription needs a handler");
  options.manual_ack = false;
  // A command that waited here behind others could be carried out long after it expired.
  if (options.max_inflight == 0) options.max_inflight = options.concurrency;
  const PublishFunction publish = [this](auto topic, auto payload, const auto& reply_options) {
    publisher_.publish(topic, payload, reply_options, {});
  };
  return subscribe(std::move(filter), std::move(options),
                   [publish, handler = std::move(handler)](const Message& command) {
                     answer_command(command, handler, publish);
                   });
}

bool Engine::connected() const {
  const Lock lock = monitor_.lock();
  return connector_.is_connected();
}

Features Engine::features() const {
  const Lock lock = monitor_.lock();
  return connector_.features();
}

void Engine::wait() {
  Lock lock = monitor_.lock();
  monitor_.wait_until(lock, kNever, [&] { return monitor_.ended().has_value(); });
  if (monitor_.ended()->kind() != Error::Kind::closed) monitor_.throw_if_ended();
}

void Engine::discard() {
  if (monitor_.is_inherited()) return;
  // A handler that calls exit() destroys a static client. An orderly goodbye would charge its message
  // nothing, and the message would end every worker in turn.
  subscriptions_.refuse_own_message();
  close();
}

std::optional<Error> Engine::close() {
  if (monitor_.is_inherited()) return std::nullopt;
  Lock lock = monitor_.lock();
  if (!closing_ && !monitor_.ended()) {
    closing_ = true;
    const Instant deadline = deadline_after(options_.close_timeout);
    subscriptions_.finish(lock, deadline);
    publisher_.finish(lock, deadline);
    end(closed_error());
  }
  if (monitor_.is_own_thread()) {
    // This thread cannot wait for itself; the destructor or another close() does the joining.
    callbacks_.stop();
  } else {
    monitor_.wait_until(lock, kNever, [&] { return monitor_.ended().has_value(); });
    lock.unlock();
    join_threads();
    lock.lock();
  }
  return publisher_.take_failure();
}

void Engine::join_threads() {
  const std::lock_guard joining(join_mutex_);
  if (network_thread_.joinable()) network_thread_.join();
  if (spool_thread_.joinable()) spool_thread_.join();
  subscriptions_.join_handlers();
  // The callback thread goes last, since the others may still have something to report.
  Lock lock = monitor_.lock();
  callbacks_.stop();
  lock.unlock();
  if (callback_thread_.joinable()) callback_thread_.join();
}

void Engine::end(const Error& reason) {
  if (monitor_.ended()) return;
  monitor_.end(reason);
  const bool failed = reason.kind() != Error::Kind::closed;
  const bool constructor_throws = !connector_.has_ever_connected() && !options_.start_offline;
  if (failed && !constructor_throws) callbacks_.report(reason);
  publisher_.on_ended(reason);
  // After close(), the network thread has the last answers to send, and it lets go of the subscriptions.
  if (failed) subscriptions_.abandon_all(reason);
  subscriptions_.wake_waiters();
  callbacks_.wake();
}

}  // namespace pssp::client
