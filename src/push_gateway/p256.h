#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct evp_pkey_st;

// ECDSA over P-256 with SHA-256, which both App Attest and APNs use.
namespace pssp::push_gateway {

// Any thread may use one.
class P256PrivateKey {
 public:
  // Nothing unless `pem` is an unencrypted P-256 private key, as an APNs .p8 file is.
  static std::optional<P256PrivateKey> from_pem(std::string_view pem);

  // 64 bytes, r then s, as a JWT wants it.
  std::string sign_raw(std::string_view message) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
};

// The 65-byte uncompressed point; nothing for a key of another kind.
std::optional<std::string> p256_point(const evp_pkey_st* key);

bool verify_p256(std::string_view point, std::string_view message, std::string_view der_signature);

}  // namespace pssp::push_gateway
