#include "pairing/protocol/nip44.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include <algorithm>

#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/text.h"
#include "common/crypto/openssl.h"

namespace pssp::pairing::nip44 {
namespace {

constexpr char kVersion = 2;
constexpr size_t kNonceBytes = 32;
constexpr size_t kMacBytes = 32;
constexpr size_t kLengthBytes = 2;
constexpr size_t kCipherNonceBytes = 12;
constexpr size_t kMacKeyOffset = kKeyBytes + kCipherNonceBytes;

size_t sealed_bytes(size_t plaintext_bytes) {
  return 1 + kNonceBytes + kLengthBytes + padded_bytes(plaintext_bytes) + kMacBytes;
}

// In place; it is its own inverse.
void apply_chacha20(const SecretText& keys, SecretText& text) {
  // OpenSSL's IV is the block counter, here zero, and then the nonce.
  SecretText iv;
  iv.append_zeros(4).append(keys.view().substr(kKeyBytes, kCipherNonceBytes));
  const crypto::Owned<EVP_CIPHER_CTX> cipher(EVP_CIPHER_CTX_new());
  PSSP_CHECK(cipher && EVP_EncryptInit_ex(cipher.get(), EVP_chacha20(), nullptr,
                                          as_unsigned(keys.view().data()), as_unsigned(iv.data())) == 1);
  int written = 0;
  unsigned char* bytes = as_unsigned(text.data());
  PSSP_CHECK(EVP_EncryptUpdate(cipher.get(), bytes, &written, bytes, static_cast<int>(text.size())) == 1);
}

crypto::Digest authenticate(const SecretText& keys, std::string_view nonce_and_ciphertext) {
  return crypto::hmac_sha256(keys.view().substr(kMacKeyOffset), nonce_and_ciphertext);
}

// The version, nonce, ciphertext and MAC.
std::optional<std::string> unwrap(std::string_view content) {
  if (content.size() > content_bytes(kMaxPlaintextBytes)) return std::nullopt;
  std::optional<std::string> sealed = from_base64(content);
  if (!sealed || sealed->size() < sealed_bytes(1) || sealed->size() > sealed_bytes(kMaxPlaintextBytes) ||
      sealed->front() != kVersion) {
    return std::nullopt;
  }
  return sealed;
}

}  // namespace

Key conversation_key(const Key& shared_x) {
  return Key::take(crypto::hmac_sha256("nip44-v2", shared_x.view()).data());
}

SecretText message_keys(const Key& conversation_key, std::string_view nonce) {
  const std::unique_ptr<EVP_KDF, decltype(&EVP_KDF_free)> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr),
                                                               EVP_KDF_free);
  const crypto::Owned<EVP_KDF_CTX> context(EVP_KDF_CTX_new(hkdf.get()));
  int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
  const std::array parameters = {
      OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, const_cast<char*>("SHA256"), 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, const_cast<uint8_t*>(conversation_key.data()),
                                        kKeyBytes),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, const_cast<char*>(nonce.data()), nonce.size()),
      OSSL_PARAM_construct_end()};
  SecretText keys;
  keys.append_zeros(kMacKeyOffset + kKeyBytes);
  PSSP_CHECK(context &&
             EVP_KDF_derive(context.get(), as_unsigned(keys.data()), keys.size(), parameters.data()) == 1);
  return keys;
}

size_t padded_bytes(size_t plaintext_bytes) {
  const size_t chunk = std::max<size_t>(32, std::bit_ceil(plaintext_bytes) / 8);
  return (plaintext_bytes + chunk - 1) / chunk * chunk;
}

size_t content_bytes(size_t plaintext_bytes) {
  return (sealed_bytes(plaintext_bytes) + 2) / 3 * 4;
}

std::string encrypt(const Key& conversation_key, std::string_view plaintext, const Key& nonce) {
  if (plaintext.empty() || plaintext.size() > kMaxPlaintextBytes) {
    throw Failure(concat("NIP-44 encrypts 1 to ", kMaxPlaintextBytes, " bytes, not ", plaintext.size()));
  }
  SecretText text;
  text.append_zeros(kLengthBytes).append(plaintext);
  text.append_zeros(padded_bytes(plaintext.size()) - plaintext.size());
  store_be(text.data(), static_cast<uint16_t>(plaintext.size()));
  const SecretText keys = message_keys(conversation_key, nonce.view());
  apply_chacha20(keys, text);
  const std::string body = concat(nonce.view(), text.view());
  return to_base64(concat(kVersion, body, as_view(authenticate(keys, body))));
}

std::optional<SecretText> decrypt(const Key& conversation_key, std::string_view content) {
  const std::optional<std::string> sealed = unwrap(content);
  if (!sealed) return std::nullopt;
  const std::string_view body = std::string_view(*sealed).substr(1, sealed->size() - 1 - kMacBytes);
  const std::string_view mac = std::string_view(*sealed).substr(1 + body.size());
  const SecretText keys = message_keys(conversation_key, body.substr(0, kNonceBytes));
  if (!crypto::constant_time_equal(mac, as_view(authenticate(keys, body)))) return std::nullopt;

  SecretText text(body.substr(kNonceBytes));
  apply_chacha20(keys, text);
  const size_t length = load_be<uint16_t>(text.data());
  if (length == 0 || text.size() != kLengthBytes + padded_bytes(length)) return std::nullopt;
  return SecretText(text.view().substr(kLengthBytes, length));
}

bool is_well_formed(std::string_view content) {
  return unwrap(content).has_value();
}

}  // namespace pssp::pairing::nip44
