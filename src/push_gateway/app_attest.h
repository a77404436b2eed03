#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/failure.h"

// Apple's App Attest: a device proves that a key lives in a genuine copy of an app, then signs with it.
namespace pssp::push_gateway {

// SHA-256 of the DER of "Apple App Attestation Root CA".
inline constexpr std::string_view kAppleRootSha256 =
    "1cb9823ba28ba6ad2d33a006941de2ae4f513ef1d4e831b9f7e0fa7b6242c932";

enum class AttestEnvironment { production, development };

struct AttestPolicy {
  std::string root_der;
  std::string app_id;  // The App ID prefix, a dot, and the bundle ID.
  AttestEnvironment environment = AttestEnvironment::production;
  // Each applies when it is not empty and the device reports the value, which older systems do not.
  std::vector<uint32_t> validation_categories;
  std::vector<std::string> bundle_versions;
};

// The message names the check that failed.
class InvalidProof : public Failure {
 public:
  using Failure::Failure;
};

// The DER of the first certificate in `pem`.
std::optional<std::string> certificate_der(std::string_view pem);

// Returns the attested public key as an uncompressed point. Throws InvalidProof.
std::string verify_attestation(const AttestPolicy& policy, std::string_view attestation,
                               std::string_view key_id, std::string_view client_data, uint64_t unix_seconds);

// Returns the new counter, which the caller must store. Throws InvalidProof.
uint32_t verify_assertion(const AttestPolicy& policy, std::string_view assertion, std::string_view public_key,
                          std::string_view client_data, uint64_t previous_counter);

}  // namespace pssp::push_gateway
