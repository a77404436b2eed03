#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/bytes.h"
#include "common/crypto/primitives.h"

// secp256k1 as Nostr uses it, through libsecp256k1. Any thread may call these.
namespace pssp::pairing {

inline constexpr size_t kKeyBytes = 32;

// The x coordinate alone (BIP-340).
using PublicKey = std::array<uint8_t, kKeyBytes>;
using Signature = std::array<uint8_t, 64>;

// 32 secret bytes. Every copy wipes itself.
class Key {
 public:
  Key() = default;
  // Copies exactly 32 bytes, and wipes them.
  static Key take(void* bytes);
  Key(const Key&) = default;
  Key& operator=(const Key&) = default;
  ~Key() { crypto::wipe(bytes_); }

  uint8_t* data() { return bytes_.data(); }
  const uint8_t* data() const { return bytes_.data(); }
  std::string_view view() const { return as_view(bytes_); }

 private:
  crypto::Key bytes_{};
};

Key random_key();

// In constant time.
inline bool same_key(const Key& left, const Key& right) {
  return crypto::constant_time_equal(left.view(), right.view());
}

bool is_on_curve(const PublicKey& key);
bool verify_signature(const PublicKey& key, std::string_view message, const Signature& signature);

class KeyPair {
 public:
  static KeyPair generate();
  // Empty unless it is above zero and below the order of the curve.
  static std::optional<KeyPair> from_private(const Key& private_key);

  const PublicKey& public_key() const { return public_key_; }
  // BIP-340. Only tests pass `randomness`.
  Signature sign(std::string_view message, Key randomness = random_key()) const;
  // The unhashed x coordinate of the ECDH point. `peer` must be on the curve.
  Key shared_x(const PublicKey& peer) const;

 private:
  KeyPair() = default;

  Key private_key_;
  PublicKey public_key_{};
};

}  // namespace pssp::pairing
