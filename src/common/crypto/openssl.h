#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

namespace pssp::crypto {

struct OpenSslFree {
  void operator()(BIO* bio) const;
  void operator()(EVP_CIPHER_CTX* context) const;
  void operator()(EVP_KDF_CTX* context) const;
  void operator()(EVP_MD_CTX* context) const;
  void operator()(EVP_PKEY* key) const;
  void operator()(EVP_PKEY_CTX* context) const;
  void operator()(SSL* connection) const;
  void operator()(SSL_CTX* context) const;
};

template <typename T>
using Owned = std::unique_ptr<T, OpenSslFree>;

// The first reason in this thread's error queue, which it empties.
std::string take_openssl_error();

}  // namespace pssp::crypto
