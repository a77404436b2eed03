#pragma once

#include "push_gateway/http_server.h"
#include "push_gateway/metrics.h"
#include "push_gateway/postgres.h"
#include "push_gateway/settings.h"

namespace pssp::push_gateway {

// The calls that devices make, and the private health port. Any thread may use it.
class Api {
 public:
  Api(const Settings& settings, Database& database, Metrics& metrics)
      : settings_(settings), database_(database), metrics_(metrics) {}

  HttpResponse handle(const HttpRequest& request);
  HttpResponse handle_health(const HttpRequest& request);

 private:
  struct Call;

  static const Call* find_call(std::string_view target);
  HttpResponse run(const Call& call, const HttpRequest& request);
  HttpResponse unavailable(const DatabaseError& error);

  const Settings& settings_;
  Database& database_;
  Metrics& metrics_;
  std::mutex log_mutex_;
  log::RateLimited outage_log_;
};

}  // namespace pssp::push_gateway
