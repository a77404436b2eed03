#include "push_gateway/metrics.h"

#include "common/base/text.h"

namespace pssp::push_gateway {
namespace {

struct MetricFamily {
  std::string_view name;
  std::string_view help;
};

// In the order of Metric.
constexpr MetricFamily kMetricFamilies[] = {
    {"api_requests_total", "API requests by route and status."},
    {"wakes_total", "Claimed wakes by what became of them."},
    {"apns_replies_total", "Answers from APNs by reason."},
    {"configuration_faults_total", "Wakes that failed because of the gateway's keys or settings."},
    {"database_errors_total", "Operations that PostgreSQL did not complete."},
    {"broker_errors_total", "Failed connections and requests to a broker."},
    {"broker_workers_connected", "Workers that are connected to a broker."},
};

}  // namespace

void Metrics::add(Metric metric, Labels labels, int64_t amount) {
  std::string key;
  for (const auto& [name, value] : labels) key += concat(key.empty() ? '{' : ',', name, "=\"", value, '"');
  if (!key.empty()) key += '}';
  const std::lock_guard lock(mutex_);
  series_[metric][key] += amount;
}

std::string Metrics::render() const {
  std::string text;
  const std::lock_guard lock(mutex_);
  for (const auto& [metric, series] : series_) {
    const MetricFamily& family = kMetricFamilies[static_cast<size_t>(metric)];
    const std::string name = concat("pssp_gateway_", family.name);
    text += concat("# HELP ", name, ' ', family.help, "\n# TYPE ", name,
                   name.ends_with("_total") ? " counter\n" : " gauge\n");
    for (const auto& [labels, value] : series) text += concat(name, labels, ' ', value, '\n');
  }
  return text;
}

}  // namespace pssp::push_gateway
