#pragma once

#include <map>
#include <stop_token>

#include "push_gateway/apns_client.h"
#include "push_gateway/broker_link.h"
#include "push_gateway/metrics.h"
#include "push_gateway/postgres.h"

namespace pssp::push_gateway {

using ProviderTokens = std::map<std::string, ProviderToken>;  // By app profile.

// Returns early, and false, when a stop is requested.
bool sleep_unless_stopped(const std::stop_token& stop, Duration duration);

// What an answer from APNs means for the wake.
Resolution resolve(const ApnsVerdict& verdict, const Destination& destination, const ApnsSettings& settings);

// One thread's loop: claim, admit, revalidate, send, finish. It keeps nothing that a crash could lose, since
// the broker hands out again whatever is not finished. All that it is given must outlive it.
class Worker {
 public:
  Worker(const Settings& settings, const BrokerSettings& broker, Database& database, ProviderTokens& tokens,
         Metrics& metrics);

  // Finishes the claim in hand before it returns.
  void run(const std::stop_token& stop);

 private:
  // Returns how long to pause before the next.
  Duration take_turn();
  void set_connected(bool is_connected);
  void deliver(Claim& claim);
  void send(const std::vector<Wake*>& wakes, Instant deadline);
  void report_fault(std::string_view app_profile, std::string_view reason);
  // False, and no exception, if PostgreSQL fails.
  bool use_database(const std::function<void()>& work);

  const Settings& settings_;
  const BrokerSettings& broker_;
  Database& database_;
  Metrics& metrics_;
  BrokerLink link_;
  std::map<std::string, ApnsClient> apns_;  // By app profile.
  bool is_connected_ = false;
  bool is_database_down_ = false;
  Duration reconnect_delay_{};
  log::RateLimited fault_log_;
  log::RateLimited unknown_reason_log_;
};

}  // namespace pssp::push_gateway
