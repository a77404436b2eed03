#pragma once

#include <mutex>

#include "common/base/clock.h"
#include "push_gateway/p256.h"
#include "push_gateway/settings.h"

namespace pssp::push_gateway {

// The JWT that APNs wants, shared by all threads: Apple refuses one older than an hour, and a provider that
// changes it more often than every 20 minutes.
class ProviderToken {
 public:
  static constexpr auto kLifetime = std::chrono::minutes(50);
  static constexpr auto kMinRenewalInterval = std::chrono::minutes(20);

  // The key in `settings` is valid.
  explicit ProviderToken(const ApnsSettings& settings);

  std::string current(const Now& now);
  // APNs called `refused` expired. Returns whether current() now gives another.
  bool renew(const std::string& refused, const Now& now);

 private:
  void issue(const Now& now);

  const std::string team_id_;
  const std::string key_id_;
  const P256PrivateKey key_;
  std::mutex mutex_;
  std::string token_;
  Instant replace_at_ = Instant::min();
  Instant may_renew_at_ = Instant::min();
};

}  // namespace pssp::push_gateway
