#pragma once

#include <span>
#include <vector>

#include "common/base/log.h"
#include "push_gateway/apns_verdict.h"
#include "push_gateway/provider_token.h"

namespace pssp::push_gateway {

struct Notification {
  std::string device_token;  // Raw bytes.
  std::string id;            // A UUID.
  uint64_t expires_unix_seconds = 0;
};

// Call it before any thread starts.
void initialize_apns_transport();

// One long-lived HTTP/2 connection to APNs for one app. It belongs to one thread.
class ApnsClient {
 public:
  // Both must outlive it.
  ApnsClient(const ApnsSettings& settings, ProviderToken& provider_token);
  ~ApnsClient();

  // Sends all at once, and returns a verdict for each by `deadline`.
  std::vector<ApnsVerdict> send(const std::vector<Notification>& notifications, Instant deadline);

 private:
  class Transfer;
  struct Multiplexer;

  void send_round(std::vector<Transfer*> waiting, Instant deadline);
  void perform(std::span<Transfer*> transfers, Instant deadline);

  const ApnsSettings& settings_;
  ProviderToken& provider_token_;
  std::unique_ptr<Multiplexer> multiplexer_;
  bool is_authenticated_ = false;  // Whether the last exchange left a connection on which a JWT was accepted.
  log::RateLimited transport_log_;
};

}  // namespace pssp::push_gateway
