#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <mutex>
#include <string>

namespace pssp::push_gateway {

enum class Metric {
  api_requests,
  wakes,
  apns_replies,
  configuration_faults,
  database_errors,
  broker_errors,
  broker_workers_connected,
};

// For any thread. Label values come from fixed sets and from the configuration, and identify no device.
class Metrics {
 public:
  using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

  void add(Metric metric, Labels labels = {}, int64_t amount = 1);
  // In Prometheus's text format.
  std::string render() const;

 private:
  mutable std::mutex mutex_;
  std::map<Metric, std::map<std::string, int64_t>> series_;
};

}  // namespace pssp::push_gateway
