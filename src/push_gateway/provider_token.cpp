#include "push_gateway/provider_token.h"

#include "common/base/encoding.h"
#include "common/base/text.h"

namespace pssp::push_gateway {

ProviderToken::ProviderToken(const ApnsSettings& settings)
    : team_id_(settings.team_id),
      key_id_(settings.key_id),
      key_(P256PrivateKey::from_pem(settings.private_key_pem).value()) {}

std::string ProviderToken::current(const Now& now) {
  const std::lock_guard lock(mutex_);
  if (now.steady >= replace_at_) issue(now);
  return token_;
}

bool ProviderToken::renew(const std::string& refused, const Now& now) {
  const std::lock_guard lock(mutex_);
  if (refused != token_) return true;
  // If a fresh token is called expired too, the clock is wrong, and more tokens would not help.
  if (now.steady < may_renew_at_) return false;
  may_renew_at_ = now.steady + kMinRenewalInterval;
  issue(now);
  return true;
}

void ProviderToken::issue(const Now& now) {
  const json::Object header{{"alg", "ES256"}, {"kid", key_id_}};
  const json::Object claims{{"iss", team_id_}, {"iat", now.unix_ms() / 1000}};
  const std::string signed_part = concat(to_base64url(header.dump()), '.', to_base64url(claims.dump()));
  token_ = concat(signed_part, '.', to_base64url(key_.sign_raw(signed_part)));
  replace_at_ = now.steady + kLifetime;
}

}  // namespace pssp::push_gateway
