#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/crypto/openssl.h"
#include "common/crypto/primitives.h"

namespace pssp::crypto {

enum class KeyType { x25519, ed25519 };

inline constexpr size_t kSignatureBytes = 64;

// For Ed25519, the private key is the seed.
Key public_key(KeyType type, const Key& private_key);

// An X25519 private key, ready for use. Copies share it, on any thread.
class ExchangeKey {
 public:
  explicit ExchangeKey(const Key& private_key);
  static ExchangeKey generate();

  const Key& public_key() const { return public_key_; }
  // Null if the peer's key has low order, which would make the secret all zeros.
  std::optional<Key> shared_secret(const Key& peer_public_key) const;

 private:
  std::shared_ptr<const EVP_PKEY_CTX> derivation_;  // Holds the key. Each exchange works on a copy.
  Key public_key_;
};

std::string ed25519_sign(const Key& private_key, std::string_view message);
bool ed25519_verify(const Key& public_key, std::string_view message, std::string_view signature);

// Null unless there are exactly 32.
std::optional<Key> key_from_bytes(std::string_view bytes);

// Unpadded base64url.
std::string key_to_text(const Key& key);
// Padding, and white space at either end, are accepted.
std::optional<Key> key_from_text(std::string_view text);

// PKCS#8, unencrypted, as `openssl genpkey` writes it.
std::string private_key_to_pem(KeyType type, const Key& private_key);

// Takes base64url or PEM. Throws a Failure that starts with `source` and does not quote the text.
Key parse_private_key(KeyType type, std::string_view text, std::string_view source);
Key read_private_key_file(KeyType type, const std::string& path);

}  // namespace pssp::crypto
