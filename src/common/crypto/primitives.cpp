#include "common/crypto/primitives.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>

#include "common/base/bytes.h"
#include "common/base/failure.h"
#include "common/crypto/openssl.h"

namespace pssp::crypto {
namespace {

// OpenSSL takes a null pointer for "not given", even with a size of 0.
char* non_null_data(std::string_view bytes) {
  return const_cast<char*>(bytes.empty() ? "" : bytes.data());
}

OSSL_PARAM bytes_parameter(const char* name, std::string_view bytes) {
  return OSSL_PARAM_construct_octet_string(name, non_null_data(bytes), bytes.size());
}

}  // namespace

void fill_random(void* bytes, size_t size) {
  PSSP_CHECK(RAND_bytes_ex(nullptr, static_cast<unsigned char*>(bytes), size, 0) == 1);
}

std::string random_bytes(size_t size) {
  std::string bytes(size, '\0');
  fill_random(bytes.data(), size);
  return bytes;
}

Key random_key() {
  Key key;
  fill_random(key.data(), key.size());
  return key;
}

void wipe(void* bytes, size_t size) {
  OPENSSL_cleanse(bytes, size);
}

void wipe(std::string& secret) {
  wipe(secret.data(), secret.size());
  secret.clear();
}

bool constant_time_equal(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

Digest sha256(std::string_view bytes) {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  Digest digest;
  PSSP_CHECK(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, algorithm, nullptr) == 1);
  return digest;
}

std::array<uint8_t, 20> sha1(std::string_view bytes) {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA1", nullptr);
  std::array<uint8_t, 20> digest;
  PSSP_CHECK(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, algorithm, nullptr) == 1);
  return digest;
}

Digest hmac_sha256(std::string_view key, std::string_view bytes) {
  Digest digest;
  PSSP_CHECK(HMAC(EVP_sha256(), non_null_data(key), static_cast<int>(key.size()), as_unsigned(bytes.data()),
                  bytes.size(), digest.data(), nullptr) != nullptr);
  return digest;
}

std::string hkdf_sha256(std::string_view secret, std::string_view salt, std::string_view info, size_t size) {
  static EVP_KDF* const algorithm = EVP_KDF_fetch(nullptr, "HKDF", nullptr);
  const Owned<EVP_KDF_CTX> context(EVP_KDF_CTX_new(algorithm));
  const std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, non_null_data("SHA256"), 0),
      bytes_parameter(OSSL_KDF_PARAM_KEY, secret), bytes_parameter(OSSL_KDF_PARAM_SALT, salt),
      bytes_parameter(OSSL_KDF_PARAM_INFO, info), OSSL_PARAM_construct_end()};
  std::string derived(size, '\0');
  PSSP_CHECK(EVP_KDF_derive(context.get(), as_unsigned(derived.data()), size, parameters.data()) == 1);
  return derived;
}

}  // namespace pssp::crypto
