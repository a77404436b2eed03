#pragma once

#include "common/base/json.h"
#include "push_gateway/settings.h"
#include "push_gateway/wake.h"

namespace pssp::push_gateway {

// The push.deliver operations, over one management connection. It belongs to one thread. Everything throws if
// the broker cannot be reached or refuses.
class BrokerLink {
 public:
  // It connects, and reconnects, when a call needs it.
  explicit BrokerLink(const BrokerSettings& settings) : settings_(settings), client_(settings.management) {}

  // Without wakes if none fell due within `wait`.
  Claim claim(std::chrono::milliseconds wait);
  // Resolves the wakes that the broker no longer wants sent.
  void revalidate(Claim& claim);
  // Every wake has its resolution.
  void finish(const Claim& claim);

 private:
  json::Object request(const std::string& operation, const json::Object& members);

  const BrokerSettings& settings_;
  ManagementClient client_;
};

}  // namespace pssp::push_gateway
