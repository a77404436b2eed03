#include "client/calls.h"

#include <algorithm>

#include "client/errors.h"
#include "common/base/encoding.h"
#include "common/base/text.h"

namespace pssp::client {
namespace {

constexpr const char* kReplyTopicHeader = "mqtt-response-topic";
constexpr const char* kCorrelationHeader = "mqtt-correlation-data";
constexpr const char* kFailureHeader = "call-error";
constexpr size_t kMaxFailureBytes = 250;

// The last of that name, as in the other clients.
const std::string* find_header(const Message& message, std::string_view name) {
  const auto found = std::find_if(message.headers.rbegin(), message.headers.rend(),
                                  [&](const auto& header) { return header.first == name; });
  return found == message.headers.rend() ? nullptr : &found->second;
}

std::string describe_current_exception() try { throw; } catch (const std::exception& error) {
  return printable(error.what(), kMaxFailureBytes);
} catch (...) {
  return "unknown exception";
}

}  // namespace

Message Caller::call(const std::shared_ptr<Engine>& engine, std::string_view topic, std::string_view payload,
                     const CallOptions& options) {
  if (options.timeout <= std::chrono::milliseconds(0) || options.timeout > std::chrono::hours(24)) {
    throw invalid_request("a call's timeout is above 0, up to a day");
  }
  check_topic(options.reply_topic);
  const std::string correlation = to_base64url(crypto::random_bytes(16));
  PublishOptions publish_options{.headers = options.headers,
                                 .expiry = std::chrono::ceil<std::chrono::seconds>(options.timeout)};
  publish_options.headers.emplace_back(kReplyTopicHeader, options.reply_topic);
  publish_options.headers.emplace_back(kCorrelationHeader, correlation);
  Publication command(topic, payload, publish_options);
  const Instant deadline = command.expires_at = Clock::now() + options.timeout;

  const std::shared_ptr<Receiver> receiver = listen(engine, options.reply_topic);
  Lock lock = monitor_.lock();
  const auto note_refusal = [this, correlation](const PublishResult& result) {
    const auto call = calls_.find(correlation);
    if (call != calls_.end() && result.error && result.error->code() != code::kExpired)
      call->second.refusal = result.error;
  };
  monitor_.wait_until(lock, deadline, [&] { return receiver->info() || !receiver->is_active(); });
  Call outcome;
  if (receiver->info() && receiver->is_active()) {
    Call& call = calls_[correlation];
    try {
      publisher_.add(lock, command, {.on_done = note_refusal, .is_internal = true}, deadline);
    } catch (const Error& error) {
      call.refusal = error;
    }
    monitor_.wait_until(lock, deadline, [&] { return call.reply || call.refusal || !receiver->is_active(); });
    outcome = std::move(call);
    calls_.erase(correlation);
  }

  if (outcome.reply) {
    const std::string* failure = find_header(*outcome.reply, kFailureHeader);
    if (failure == nullptr) return std::move(*outcome.reply);
    throw Error(code::kCallFailed, concat(printable(topic), " answered: ", printable(*failure)));
  }
  if (outcome.refusal) throw Error(*outcome.refusal);
  if (!receiver->is_active()) throw receiver->error().value_or(closed_error());
  throw Error(code::kTimeout, concat("no reply from ", printable(topic), " in ", options.timeout.count(),
                                     " ms; the command may have been carried out"));
}

std::shared_ptr<Receiver> Caller::listen(const std::shared_ptr<Engine>& engine,
                                         const std::string& reply_topic) {
  monitor_.throw_if_inherited();
  const std::lock_guard guard(receivers_mutex_);
  std::shared_ptr<Receiver>& receiver = receivers_[reply_topic];
  if (const Lock lock = monitor_.lock(); receiver && receiver->is_active()) return receiver;
  const Subscription subscription =
      subscriptions_.start(engine, reply_topic, {.qos = 0, .worker_id = "calls"},
                           [this](const Message& reply) { on_reply(reply); });
  receiver = Subscriptions::receiver_of(subscription);
  return receiver;
}

void Caller::on_reply(const Message& reply) {
  const std::string* correlation = find_header(reply, kCorrelationHeader);
  if (correlation == nullptr) return;
  const Lock lock = monitor_.lock();
  const auto call = calls_.find(*correlation);
  if (call == calls_.end() || call->second.reply) return;
  call->second.reply = reply;
  monitor_.wake_callers();
}

void answer_command(const Message& command, const CommandHandler& handler, const PublishFunction& publish) {
  const std::string* reply_topic = find_header(command, kReplyTopicHeader);
  if (reply_topic == nullptr) {
    handler(command);
    return;
  }
  PublishOptions options{.qos = 0};
  if (const std::string* correlation = find_header(command, kCorrelationHeader))
    options.headers.emplace_back(kCorrelationHeader, *correlation);
  try {
    publish(*reply_topic, handler(command), options);
  } catch (...) {
    // First, because no retry can mend a reply topic that is no topic.
    command.ack();
    options.headers.emplace_back(kFailureHeader, describe_current_exception());
    publish(*reply_topic, {}, options);
    throw;
  }
}

}  // namespace pssp::client
