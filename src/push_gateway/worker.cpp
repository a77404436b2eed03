#include "push_gateway/worker.h"

#include <algorithm>
#include <condition_variable>

#include "push_gateway/admission.h"

namespace pssp::push_gateway {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kClaimWait{1000};  // Also how long a stop can take when idle.
constexpr milliseconds kDatabaseProbeInterval{500};
constexpr Duration kFirstReconnectDelay = milliseconds(100);
constexpr Duration kMaxReconnectDelay = Seconds(5);
// Long enough that a wake's attempts outlast the mending of a key or a setting.
constexpr uint64_t kConfigurationRetrySeconds = 300;
constexpr std::string_view kConfigurationCause = "configuration_fault";

}  // namespace

bool sleep_unless_stopped(const std::stop_token& stop, Duration duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

Resolution resolve(const ApnsVerdict& verdict, const Destination& destination, const ApnsSettings& settings) {
  switch (verdict.kind) {
    case ApnsClass::accepted:
      return {Outcome::sent, "accepted"};
    case ApnsClass::dead_token:
      // A token that the device presented after Apple found it dead may have come back to life.
      if (verdict.dead_since_unix_seconds.value_or(destination.token_set_at) < destination.token_set_at) {
        return {Outcome::dead, "token_in_doubt"};
      }
      return {Outcome::disabled, "dead_token"};
    case ApnsClass::expired_provider_token:
    case ApnsClass::configuration_fault:
      return {Outcome::retry, kConfigurationCause, kConfigurationRetrySeconds};
    case ApnsClass::configuration_refusal:
    case ApnsClass::refused_token:
      return {Outcome::dead, kConfigurationCause};
    case ApnsClass::transient:
      return {Outcome::retry, "transient", verdict.retry_after_seconds};
    case ApnsClass::server_error:
      return {Outcome::retry, "server_error",
              verdict.retry_after_seconds > 0 ? verdict.retry_after_seconds
                                              : static_cast<uint64_t>(settings.server_error_delay.count())};
    case ApnsClass::permanent_fault:
      break;
  }
  return {Outcome::dead, "permanent_fault"};
}

Worker::Worker(const Settings& settings, const BrokerSettings& broker, Database& database,
               ProviderTokens& tokens, Metrics& metrics)
    : settings_(settings), broker_(broker), database_(database), metrics_(metrics), link_(broker) {
  for (const AppSettings& app : settings.apps)
    apns_.try_emplace(app.profile, app.apns, tokens.at(app.profile));
  metrics_.add(Metric::broker_workers_connected, {{"broker", broker_.broker_id}}, 0);
}

void Worker::run(const std::stop_token& stop) {
  while (sleep_unless_stopped(stop, take_turn())) {
  }
}

Duration Worker::take_turn() {
  // During an outage the wakes are left with the broker, where they keep and another replica can have them.
  if (is_database_down_ && !use_database([&] { database_.ping(); })) return kDatabaseProbeInterval;
  try {
    Claim claim = link_.claim(is_connected_ ? kClaimWait : milliseconds(0));
    set_connected(true);
    if (!claim.wakes.empty()) deliver(claim);
    reconnect_delay_ = {};
  } catch (const std::exception& error) {
    set_connected(false);
    metrics_.add(Metric::broker_errors, {{"broker", broker_.broker_id}});
    log::warning("cannot take wakes from a broker", {{"broker", broker_.broker_id}, {"error", error.what()}});
    reconnect_delay_ = std::clamp(reconnect_delay_ * 2, kFirstReconnectDelay, kMaxReconnectDelay);
  }
  return reconnect_delay_;
}

void Worker::set_connected(bool is_connected) {
  if (is_connected_ == is_connected) return;
  is_connected_ = is_connected;
  metrics_.add(Metric::broker_workers_connected, {{"broker", broker_.broker_id}}, is_connected ? 1 : -1);
}

void Worker::deliver(Claim& claim) {
  const uint64_t now = unix_milliseconds() / 1000;
  if (use_database([&] { admit(settings_, database_, broker_.broker_id, claim, now); })) {
    link_.revalidate(claim);
    const std::vector<Wake*> wakes = claim.unresolved();
    // Leaves time to finish before the claim lapses.
    send(wakes, claim.lapses_at - (claim.lapses_at - Clock::now()) / 4);
    use_database([&] {
      record_final_outcomes(database_, broker_.broker_id, wakes);
      record_refused_tokens(database_, wakes, now);
    });
  } else {
    for (Wake& wake : claim.wakes) wake.resolution = {Outcome::postponed, "database_unavailable", 1};
  }
  link_.finish(claim);
  for (const Wake& wake : claim.wakes) {
    const Resolution& resolution = *wake.resolution;
    if (resolution.cause == kUnknownKeyCause) report_fault("", kUnknownKeyCause);
    metrics_.add(Metric::wakes, {{"outcome", to_string(resolution.outcome)}, {"cause", resolution.cause}});
  }
}

void Worker::send(const std::vector<Wake*>& wakes, Instant deadline) {
  for (const AppSettings& app : settings_.apps) {
    std::vector<Wake*> batch;
    std::vector<Notification> notifications;
    for (Wake* wake : wakes) {
      if (wake->destination.app_profile != app.profile) continue;
      batch.push_back(wake);
      notifications.push_back({wake->destination.device_token, wake->id, wake->expires_at});
    }
    const std::vector<ApnsVerdict> verdicts = apns_.at(app.profile).send(notifications, deadline);
    for (size_t i = 0; i < batch.size(); ++i) {
      metrics_.add(Metric::apns_replies, {{"app", app.profile}, {"reason", verdicts[i].reason}});
      batch[i]->resolution = resolve(verdicts[i], batch[i]->destination, app.apns);
      batch[i]->was_token_refused = verdicts[i].kind == ApnsClass::refused_token;
      if (!verdicts[i].unknown_reason.empty()) {
        unknown_reason_log_.write(Clock::now(), log::Level::warning, "APNs gave an unknown reason",
                                  {{"app", app.profile}, {"reason", verdicts[i].unknown_reason}});
      }
      if (batch[i]->resolution->cause == kConfigurationCause) report_fault(app.profile, verdicts[i].reason);
    }
  }
}

void Worker::report_fault(std::string_view app_profile, std::string_view reason) {
  metrics_.add(Metric::configuration_faults);
  fault_log_.write(Clock::now(), log::Level::error, "a wake failed; check the gateway's keys and settings",
                   {{"app", app_profile}, {"reason", reason}});
}

bool Worker::use_database(const std::function<void()>& work) {
  try {
    work();
    is_database_down_ = false;
  } catch (const DatabaseError& error) {
    metrics_.add(Metric::database_errors);
    if (!is_database_down_) log::warning("wakes wait for the database", {{"error", error.what()}});
    is_database_down_ = true;
  }
  return !is_database_down_;
}

}  // namespace pssp::push_gateway
