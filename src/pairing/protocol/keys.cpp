#include "pairing/protocol/keys.h"

#include <secp256k1.h>
#include <secp256k1_ecdh.h>
#include <secp256k1_extrakeys.h>
#include <secp256k1_schnorrsig.h>

#include <algorithm>
#include <memory>

#include "common/base/failure.h"

namespace pssp::pairing {
namespace {

// Blinded once against side channels, and only read afterwards.
const secp256k1_context* curve() {
  static const auto context = [] {
    std::unique_ptr<secp256k1_context, void (*)(secp256k1_context*)> created(
        secp256k1_context_create(SECP256K1_CONTEXT_NONE), secp256k1_context_destroy);
    PSSP_CHECK(secp256k1_context_randomize(created.get(), random_key().data()) == 1);
    return created;
  }();
  return context.get();
}

// The library's form of a key pair, which holds the private key.
struct ExpandedKeyPair {
  explicit ExpandedKeyPair(const Key& private_key)
      : valid(secp256k1_keypair_create(curve(), &pair, private_key.data()) == 1) {}
  ~ExpandedKeyPair() { crypto::wipe(&pair, sizeof pair); }

  secp256k1_keypair pair{};
  bool valid;
};

}  // namespace

Key Key::take(void* bytes) {
  Key key;
  std::memcpy(key.data(), bytes, kKeyBytes);
  crypto::wipe(bytes, kKeyBytes);
  return key;
}

Key random_key() {
  Key key;
  crypto::fill_random(key.data(), kKeyBytes);
  return key;
}

bool is_on_curve(const PublicKey& key) {
  secp256k1_xonly_pubkey point;
  return secp256k1_xonly_pubkey_parse(curve(), &point, key.data()) == 1;
}

bool verify_signature(const PublicKey& key, std::string_view message, const Signature& signature) {
  secp256k1_xonly_pubkey point;
  return secp256k1_xonly_pubkey_parse(curve(), &point, key.data()) == 1 &&
         secp256k1_schnorrsig_verify(curve(), signature.data(), as_unsigned(message.data()), message.size(),
                                     &point) == 1;
}

KeyPair KeyPair::generate() {
  // Fewer than one in 2^127 random keys is out of range.
  return from_private(random_key()).value();
}

std::optional<KeyPair> KeyPair::from_private(const Key& private_key) {
  const ExpandedKeyPair expanded(private_key);
  if (!expanded.valid) return std::nullopt;
  KeyPair keys;
  keys.private_key_ = private_key;
  secp256k1_xonly_pubkey point;
  PSSP_CHECK(secp256k1_keypair_xonly_pub(curve(), &point, nullptr, &expanded.pair) == 1);
  PSSP_CHECK(secp256k1_xonly_pubkey_serialize(curve(), keys.public_key_.data(), &point) == 1);
  return keys;
}

Signature KeyPair::sign(std::string_view message, Key randomness) const {
  const ExpandedKeyPair expanded(private_key_);
  secp256k1_schnorrsig_extraparams parameters = SECP256K1_SCHNORRSIG_EXTRAPARAMS_INIT;
  parameters.ndata = randomness.data();
  Signature signature;
  PSSP_CHECK(secp256k1_schnorrsig_sign_custom(curve(), signature.data(), as_unsigned(message.data()),
                                              message.size(), &expanded.pair, &parameters) == 1);
  return signature;
}

Key KeyPair::shared_x(const PublicKey& peer) const {
  std::array<uint8_t, 1 + kKeyBytes> compressed{SECP256K1_TAG_PUBKEY_EVEN};
  std::copy(peer.begin(), peer.end(), compressed.begin() + 1);
  secp256k1_pubkey point;
  PSSP_CHECK(secp256k1_ec_pubkey_parse(curve(), &point, compressed.data(), compressed.size()) == 1);
  const auto copy_x = [](unsigned char* out, const unsigned char* x, const unsigned char*, void*) {
    std::memcpy(out, x, kKeyBytes);
    return 1;
  };
  Key shared;
  PSSP_CHECK(secp256k1_ecdh(curve(), shared.data(), &point, private_key_.data(), copy_x, nullptr) == 1);
  return shared;
}

}  // namespace pssp::pairing
