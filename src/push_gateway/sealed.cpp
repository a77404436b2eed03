#include "push_gateway/sealed.h"

#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::push_gateway {
namespace {

constexpr std::string_view kCapabilityPurpose = "pssp-push-capability-v1";
constexpr std::string_view kTokenPurpose = "pssp-push-token-v1:";

}  // namespace

std::string seal_capability(const Keyring& keys, const Capability& capability) {
  const json::Object body{{"delegation_id", capability.delegation_id},
                          {"broker_id", capability.broker_id},
                          {"subject", capability.subject},
                          {"endpoint_epoch", capability.endpoint_epoch},
                          {"generation", capability.generation},
                          {"expires_at", capability.expires_at}};
  return keys.seal(kCapabilityPurpose, body.dump());
}

std::optional<Capability> open_capability(const Keyring& keys, std::string_view envelope) {
  const auto plaintext = keys.open(kCapabilityPurpose, envelope);
  if (!plaintext) return std::nullopt;
  const json::Object body = json::parse_object(*plaintext);
  return Capability{.delegation_id = body.string("delegation_id"),
                    .broker_id = body.string("broker_id"),
                    .subject = body.string("subject"),
                    .endpoint_epoch = body.integer("endpoint_epoch"),
                    .generation = body.integer("generation"),
                    .expires_at = body.integer("expires_at")};
}

std::string seal_token(const Keyring& keys, std::string_view installation_handle, std::string_view token) {
  return keys.seal(concat(kTokenPurpose, installation_handle), token);
}

std::optional<std::string> open_token(const Keyring& keys, std::string_view installation_handle,
                                      std::string_view envelope) {
  return keys.open(concat(kTokenPurpose, installation_handle), envelope);
}

}  // namespace pssp::push_gateway
