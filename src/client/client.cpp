#include "pssp/client.h"

#include "client/engine.h"
#include "client/errors.h"

namespace pssp {
namespace {

using client::Answer;
using client::Engine;
using Resend = client::Requests::Resend;

// The lease operations are safe to repeat. `read` takes the result apart.
template <typename Reader>
auto lease_call(Engine& engine, std::string_view op, json::Object members, Reader read) {
  try {
    return read(engine.requests().request(op, std::move(members), Resend::after_reconnect));
  } catch (const json::Error& error) {
    throw client::protocol_error(error.what());
  }
}

PushLeaseStatus read_lease_status(const json::Value& item) {
  const json::Object* lease = item.if_object();
  if (lease == nullptr) throw client::protocol_error("a lease is no object");
  return {.installation_id = lease->string("installationId"),
          .generation = lease->integer("generation"),
          .state = lease->string("state"),
          .expires_unix_ms = lease->optional_integer("expiresAt").value_or(0),
          .worker_id = lease->optional_string("workerID").value_or(""),
          .filters = lease->has("filters") ? lease->strings("filters") : std::vector<std::string>()};
}

// The broker would take a larger one for a protocol error, and close the connection.
uint64_t checked_integer(uint64_t value) {
  if (value > json::kMaxInteger) throw client::invalid_request("a lease's numbers must be below 2^53");
  return value;
}

}  // namespace

Client::Client(Profile profile, ClientOptions options)
    : engine_(std::make_shared<Engine>(std::move(profile), std::move(options))) {
  engine_->start();
}

Client::Client(Client&&) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  Client previous(std::move(other));
  engine_.swap(previous.engine_);
  return *this;
}

Client::~Client() {
  if (engine_) engine_->discard();
}

void Client::publish(std::string_view topic, std::string_view payload, const PublishOptions& options,
                     PublishCallback on_done) {
  engine_->publisher().publish(topic, payload, options, {std::move(on_done)});
}

PublishResult Client::publish_and_wait(std::string_view topic, std::string_view payload,
                                       const PublishOptions& options) {
  return engine_->publisher().publish_and_wait(topic, payload, options);
}

void Client::flush(std::optional<std::chrono::milliseconds> timeout) {
  engine_->publisher().flush(timeout);
}

Subscription Client::subscribe(std::string filter, SubscribeOptions options, MessageHandler handler) {
  return engine_->subscribe(std::move(filter), std::move(options), std::move(handler));
}

Message Client::call(std::string_view topic, std::string_view payload, const CallOptions& options) {
  return engine_->caller().call(engine_, topic, payload, options);
}

Subscription Client::respond(std::string filter, SubscribeOptions options, CommandHandler handler) {
  return engine_->respond(std::move(filter), std::move(options), std::move(handler));
}

std::string Client::request(std::string_view op, std::string_view members_json) {
  return engine_->requests().request(op, client::parse_members(members_json), Resend::never).dump();
}

PushInfo Client::push_info() {
  return lease_call(*engine_, "getPushInfo", {}, [](const json::Object& result) {
    return PushInfo{result.string("brokerId"), result.string("subject"), result.integer("maxLeaseSeconds"),
                    result.integer("maxLeases"), result.integer("maxFilters")};
  });
}

void Client::put_push_lease(const PushLease& lease) {
  engine_->requests().request("putPushLease",
                              {{"installationId", lease.installation_id},
                               {"generation", checked_integer(lease.generation)},
                               {"expiresAt", checked_integer(lease.expires_unix_ms)},
                               {"capability", lease.capability},
                               {"workerID", lease.worker_id},
                               {"filters", lease.filters}},
                              Resend::after_reconnect);
}

void Client::revoke_push_lease(std::string_view installation_id, uint64_t generation) {
  engine_->requests().request(
      "revokePushLease", {{"installationId", installation_id}, {"generation", checked_integer(generation)}},
      Resend::after_reconnect);
}

std::vector<PushLeaseStatus> Client::list_push_leases() {
  return lease_call(*engine_, "listPushLeases", {}, [](const json::Object& result) {
    std::vector<PushLeaseStatus> leases;
    for (const json::Value& item : result.array("items")) leases.push_back(read_lease_status(item));
    return leases;
  });
}

bool Client::connected() const {
  return engine_->connected();
}
std::vector<std::string> Client::features() const {
  return engine_->features().names;
}
size_t Client::max_payload_bytes() const {
  return engine_->publisher().max_payload_bytes();
}
uint64_t Client::last_publish_id() const {
  return engine_->publisher().last_publish_id();
}
uint64_t Client::pending_publishes() const {
  return engine_->publisher().pending();
}
void Client::wait() {
  engine_->wait();
}

void Client::close() {
  if (const std::optional<Error> failure = engine_->close()) throw Error(*failure);
}

SubscriptionInfo Subscription::info() const {
  return engine_->subscriptions().info(*receiver_);
}
void Subscription::drain(std::chrono::milliseconds timeout) const {
  engine_->subscriptions().drain(*receiver_, timeout);
}
void Subscription::unsubscribe() const {
  engine_->subscriptions().unsubscribe(*receiver_, /*forget=*/false);
}
void Subscription::forget() const {
  engine_->subscriptions().unsubscribe(*receiver_, /*forget=*/true);
}
void Subscription::wait() const {
  engine_->subscriptions().wait(*receiver_);
}

void Message::ack() const {
  if (delivery_id_ != 0) subscription_.engine_->subscriptions().answer(*this, Answer::ack, {});
}
void Message::nack(std::chrono::milliseconds delay) const {
  nack(delay, {});
}
void Message::nack(std::chrono::milliseconds delay, std::string_view reason) const {
  if (delivery_id_ != 0) subscription_.engine_->subscriptions().answer(*this, Answer::nack, {delay, reason});
}
void Message::release() const {
  if (delivery_id_ != 0) subscription_.engine_->subscriptions().answer(*this, Answer::release, {});
}
void Message::keep_working() const {
  if (delivery_id_ != 0) subscription_.engine_->subscriptions().answer(*this, Answer::keep_working, {});
}

}  // namespace pssp
