#include "common/crypto/openssl.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>

#include <system_error>

namespace pssp::crypto {

void OpenSslFree::operator()(BIO* bio) const {
  BIO_free(bio);
}
void OpenSslFree::operator()(EVP_CIPHER_CTX* context) const {
  EVP_CIPHER_CTX_free(context);
}
void OpenSslFree::operator()(EVP_KDF_CTX* context) const {
  EVP_KDF_CTX_free(context);
}
void OpenSslFree::operator()(EVP_MD_CTX* context) const {
  EVP_MD_CTX_free(context);
}
void OpenSslFree::operator()(EVP_PKEY* key) const {
  EVP_PKEY_free(key);
}
void OpenSslFree::operator()(EVP_PKEY_CTX* context) const {
  EVP_PKEY_CTX_free(context);
}
void OpenSslFree::operator()(SSL* connection) const {
  SSL_free(connection);
}
void OpenSslFree::operator()(SSL_CTX* context) const {
  SSL_CTX_free(context);
}

std::string take_openssl_error() {
  const auto error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason != nullptr ? reason : "unknown error";
}

}  // namespace pssp::crypto
