#include "push_gateway/p256.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "common/base/bytes.h"
#include "common/base/failure.h"
#include "push_gateway/handle.h"

namespace pssp::push_gateway {
namespace {

constexpr int kScalarBytes = 32;
constexpr size_t kPointBytes = 1 + 2 * kScalarBytes;
constexpr size_t kMaxDerSignatureBytes = 72;

using DigestContext = Handle<EVP_MD_CTX, EVP_MD_CTX_free>;

bool is_p256(const EVP_PKEY* key) {
  std::array<char, 32> group{};
  return key != nullptr && EVP_PKEY_get_group_name(key, group.data(), group.size(), nullptr) == 1 &&
         std::string_view(group.data()) == SN_X9_62_prime256v1;
}

Handle<EVP_PKEY, EVP_PKEY_free> import_point(std::string point) {
  std::string group = SN_X9_62_prime256v1;
  std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, group.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size()),
      OSSL_PARAM_construct_end()};
  const Handle<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_from_name(nullptr, "EC", nullptr));
  EVP_PKEY* key = nullptr;
  if (context && EVP_PKEY_fromdata_init(context.get()) == 1) {
    EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, parameters.data());
  }
  return Handle<EVP_PKEY, EVP_PKEY_free>(key);
}

}  // namespace

std::optional<P256PrivateKey> P256PrivateKey::from_pem(std::string_view pem) {
  const Handle<BIO, BIO_free> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  pem_password_cb* never_prompt = [](char*, int, int, void*) { return -1; };
  P256PrivateKey key;
  key.key_.reset(PEM_read_bio_PrivateKey(input.get(), nullptr, never_prompt, nullptr), EVP_PKEY_free);
  if (!is_p256(key.key_.get())) return std::nullopt;
  return key;
}

std::string P256PrivateKey::sign_raw(std::string_view message) const {
  const DigestContext context(EVP_MD_CTX_new());
  std::array<unsigned char, kMaxDerSignatureBytes> der{};
  size_t size = der.size();
  if (EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key_.get()) != 1 ||
      EVP_DigestSign(context.get(), der.data(), &size, as_unsigned(message.data()), message.size()) != 1) {
    throw Failure("OpenSSL cannot sign with the APNs key");
  }
  const unsigned char* cursor = der.data();
  const Handle<ECDSA_SIG, ECDSA_SIG_free> signature(d2i_ECDSA_SIG(nullptr, &cursor, static_cast<long>(size)));
  PSSP_CHECK(signature);
  std::string raw(2 * kScalarBytes, '\0');
  BN_bn2binpad(ECDSA_SIG_get0_r(signature.get()), as_unsigned(raw.data()), kScalarBytes);
  BN_bn2binpad(ECDSA_SIG_get0_s(signature.get()), as_unsigned(raw.data()) + kScalarBytes, kScalarBytes);
  return raw;
}

std::optional<std::string> p256_point(const evp_pkey_st* key) {
  std::string point(kPointBytes, '\0');
  size_t size = 0;
  if (!is_p256(key) ||
      EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, as_unsigned(point.data()),
                                      point.size(), &size) != 1 ||
      size != kPointBytes) {
    return std::nullopt;
  }
  return point;
}

bool verify_p256(std::string_view point, std::string_view message, std::string_view der_signature) {
  const auto key = import_point(std::string(point));
  const DigestContext context(EVP_MD_CTX_new());
  return key && EVP_DigestVerifyInit(context.get(), nullptr, EVP_sha256(), nullptr, key.get()) == 1 &&
         EVP_DigestVerify(context.get(), as_unsigned(der_signature.data()), der_signature.size(),
                          as_unsigned(message.data()), message.size()) == 1;
}

}  // namespace pssp::push_gateway
