#include "common/crypto/keys.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::crypto {
namespace {

constexpr size_t kMaxKeyFileBytes = 16 * kKiB;

const char* algorithm_name(KeyType type) {
  return type == KeyType::x25519 ? "X25519" : "Ed25519";
}

Owned<EVP_PKEY> import_private(KeyType type, const Key& key) {
  Owned<EVP_PKEY> imported(
      EVP_PKEY_new_raw_private_key_ex(nullptr, algorithm_name(type), nullptr, key.data(), key.size()));
  PSSP_CHECK(imported);
  return imported;
}

Owned<EVP_PKEY> import_public(KeyType type, const Key& key) {
  Owned<EVP_PKEY> imported(
      EVP_PKEY_new_raw_public_key_ex(nullptr, algorithm_name(type), nullptr, key.data(), key.size()));
  PSSP_CHECK(imported);
  return imported;
}

Key export_public(const EVP_PKEY* key) {
  Key raw;
  size_t size = raw.size();
  PSSP_CHECK(EVP_PKEY_get_raw_public_key(key, raw.data(), &size) == 1);
  return raw;
}

// The generator of RFC 7748. A public key is the secret that its private key shares with this point.
constexpr Key kBasePoint{9};

// OpenSSL would compute the missing public key by a method that takes half as long again as an exchange. An
// exchange never reads its own public key, so the base point stands in for it.
Owned<EVP_PKEY> import_for_exchange(const Key& private_key) {
  std::array parameters{
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, const_cast<uint8_t*>(private_key.data()),
                                        private_key.size()),
      OSSL_PARAM_construct_octet_string(OSSL_PKEY_PARAM_PUB_KEY, const_cast<uint8_t*>(kBasePoint.data()),
                                        kBasePoint.size()),
      OSSL_PARAM_construct_end()};
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_from_name(nullptr, "X25519", nullptr));
  EVP_PKEY* key = nullptr;
  PSSP_CHECK(EVP_PKEY_fromdata_init(context.get()) == 1);
  PSSP_CHECK(EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_KEYPAIR, parameters.data()) == 1);
  return Owned<EVP_PKEY>(key);
}

Owned<EVP_PKEY_CTX> prepare_derivation(const Key& private_key) {
  Owned<EVP_PKEY_CTX> context(
      EVP_PKEY_CTX_new_from_pkey(nullptr, import_for_exchange(private_key).get(), nullptr));
  PSSP_CHECK(EVP_PKEY_derive_init(context.get()) == 1);
  return context;
}

// Changing a copy of a key spares the search for the algorithm that an import makes.
Owned<EVP_PKEY> import_peer(const Key& public_key) {
  static EVP_PKEY* const model = import_public(KeyType::x25519, kBasePoint).release();
  Owned<EVP_PKEY> peer(EVP_PKEY_dup(model));
  PSSP_CHECK(peer && EVP_PKEY_set1_encoded_public_key(peer.get(), public_key.data(), public_key.size()) == 1);
  return peer;
}

Key private_key_from_pem(KeyType type, std::string_view pem, std::string_view source) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  // Without a callback, OpenSSL would ask for a passphrase on the terminal.
  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  const Owned<EVP_PKEY> key(PEM_read_bio_PrivateKey(input.get(), nullptr, no_passphrase, nullptr));
  ERR_clear_error();
  if (!key) throw Failure(concat(source, " is PEM, but not an unencrypted private key"));
  if (EVP_PKEY_is_a(key.get(), algorithm_name(type)) != 1) {
    throw Failure(concat(source, " holds a key of type ", EVP_PKEY_get0_type_name(key.get()), ", but ",
                         algorithm_name(type), " is needed"));
  }
  Key raw;
  size_t size = raw.size();
  PSSP_CHECK(EVP_PKEY_get_raw_private_key(key.get(), raw.data(), &size) == 1);
  return raw;
}

}  // namespace

Key public_key(KeyType type, const Key& private_key) {
  return export_public(import_private(type, private_key).get());
}

ExchangeKey::ExchangeKey(const Key& private_key)
    : derivation_(prepare_derivation(private_key)), public_key_(shared_secret(kBasePoint).value()) {}

ExchangeKey ExchangeKey::generate() {
  Key private_key = random_key();
  ExchangeKey generated(private_key);
  wipe(private_key);
  return generated;
}

std::optional<Key> ExchangeKey::shared_secret(const Key& peer_public_key) const {
  const Owned<EVP_PKEY> peer = import_peer(peer_public_key);
  const Owned<EVP_PKEY_CTX> context(EVP_PKEY_CTX_dup(derivation_.get()));
  Key secret;
  size_t size = secret.size();
  // Every 32 bytes are a valid peer key; the derivation itself rejects an all-zero result.
  if (EVP_PKEY_derive_set_peer_ex(context.get(), peer.get(), /*validate_peer=*/0) != 1 ||
      EVP_PKEY_derive(context.get(), secret.data(), &size) != 1) {
    ERR_clear_error();
    return std::nullopt;
  }
  return secret;
}

std::string ed25519_sign(const Key& private_key, std::string_view message) {
  const Owned<EVP_PKEY> key = import_private(KeyType::ed25519, private_key);
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new());
  std::string signature(kSignatureBytes, '\0');
  size_t size = signature.size();
  PSSP_CHECK(EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1);
  PSSP_CHECK(EVP_DigestSign(context.get(), as_unsigned(signature.data()), &size, as_unsigned(message.data()),
                            message.size()) == 1);
  return signature;
}

bool ed25519_verify(const Key& public_key, std::string_view message, std::string_view signature) {
  const Owned<EVP_PKEY> key = import_public(KeyType::ed25519, public_key);
  const Owned<EVP_MD_CTX> context(EVP_MD_CTX_new());
  const bool valid = EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1 &&
                     EVP_DigestVerify(context.get(), as_unsigned(signature.data()), signature.size(),
                                      as_unsigned(message.data()), message.size()) == 1;
  ERR_clear_error();
  return valid;
}

std::optional<Key> key_from_bytes(std::string_view bytes) {
  Key key;
  if (bytes.size() != key.size()) return std::nullopt;
  std::memcpy(key.data(), bytes.data(), key.size());
  return key;
}

std::string key_to_text(const Key& key) {
  return to_base64url(as_view(key));
}

std::optional<Key> key_from_text(std::string_view text) {
  std::optional<std::string> bytes = from_base64url(trim(text));
  if (!bytes) return std::nullopt;
  const std::optional<Key> key = key_from_bytes(*bytes);
  wipe(*bytes);
  return key;
}

std::string private_key_to_pem(KeyType type, const Key& private_key) {
  const Owned<BIO> output(BIO_new(BIO_s_secmem()));
  PSSP_CHECK(PEM_write_bio_PrivateKey(output.get(), import_private(type, private_key).get(), nullptr, nullptr,
                                      0, nullptr, nullptr) == 1);
  char* pem = nullptr;
  const auto size = BIO_get_mem_data(output.get(), &pem);
  return {pem, static_cast<size_t>(size)};
}

Key parse_private_key(KeyType type, std::string_view text, std::string_view source) {
  if (text.find("-----BEGIN ") != std::string_view::npos) return private_key_from_pem(type, text, source);
  if (const std::optional<Key> key = key_from_text(text)) return *key;
  throw Failure(concat(source, " is no ", algorithm_name(type),
                       " private key: expected 32 bytes in base64url (43 characters), or PKCS#8 PEM"));
}

Key read_private_key_file(KeyType type, const std::string& path) {
  std::string text = read_file(path, kMaxKeyFileBytes);
  const Key key = parse_private_key(type, text, printable(path));
  wipe(text);
  return key;
}

}  // namespace pssp::crypto
