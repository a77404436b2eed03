#include "config/keys.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>

#include "base/encoding.h"
#include "base/file.h"
#include "base/text.h"

namespace pssp::config {
namespace {

constexpr size_t kMaxKeyFileBytes = 4 * kKiB;
constexpr size_t kMaxPemFileBytes = kMiB;
constexpr std::string_view kNoKey = "is a placeholder or a damaged key, not 32 bytes in base64url";
constexpr std::string_view kMakePrivateKey = "; make one with `pssp-broker generate-aes-only-private-key`";

// A key that was pasted where its path belongs must not come back in a "cannot open" message.
bool is_pasted_secret(std::string_view path) {
  if (path.find("-----BEGIN") != path.npos) return true;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (decode_key(path) || decode_key(name)) && !path_exists(std::string(path));
}

std::string secret_path(const Table& table, std::string_view key) {
  std::string path = table.path(key);
  if (!path_exists(path) && is_pasted_secret(table.string(key))) {
    table.fail(key, "must be the path of a file, but looks like the key itself");
  }
  return path;
}

template <typename T>
using PemOwner = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
PemOwner<T> read_pem(const Table& table, std::string_view key, const std::string& path,
                     T* (*parse)(BIO*, T**, pem_password_cb*, void*), void (*release)(T*)) {
  std::string text;
  try {
    text = read_file(path, kMaxPemFileBytes);
  } catch (const Failure& failure) {
    table.fail(key, failure.what());
  }
  const PemOwner<BIO> input(BIO_new_mem_buf(text.data(), text.size()), BIO_free_all);
  // Without this callback OpenSSL would ask the terminal for a passphrase.
  PemOwner<T> parsed(
      parse(input.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr), release);
  ERR_clear_error();
  return parsed;
}

}  // namespace

std::optional<Key> decode_key(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string url_safe(trim(text));
  std::replace(url_safe.begin(), url_safe.end(), '+', '-');
  std::replace(url_safe.begin(), url_safe.end(), '/', '_');
  const std::optional<std::string> bytes = from_base64url(url_safe);
  Key key{};
  if (!bytes || bytes->size() != key.size()) return std::nullopt;
  std::copy(bytes->begin(), bytes->end(), key.begin());
  return key == Key{} ? std::nullopt : std::optional(key);
}

Key read_key_file(const std::string& path) {
  if (is_pasted_secret(path)) throw Failure("expected the path of a file, but got what looks like a key");
  const std::optional<Key> key = decode_key(read_file(path, kMaxKeyFileBytes));
  if (!key) {
    throw Failure(
        concat(printable(path), " does not hold an X25519 key of 32 bytes in base64url", kMakePrivateKey));
  }
  return *key;
}

std::optional<Key> KeyReader::optional_private_key(const Table& table, std::string_view name) {
  const std::string file_key = concat(name, "_file");
  if (table.has(name)) {
    if (table.has(file_key)) table.fail(file_key, concat("is set as well as ", name, "; keep one"));
    const std::optional<Key> key = decode_key(table.string(name));
    if (!key) table.fail(name, concat(kNoKey, kMakePrivateKey));
    warn_if_exposed(table, name, config_path_);
    return key;
  }
  if (!table.has(file_key)) return std::nullopt;
  const std::string path = secret_path(table, file_key);
  warn_if_exposed(table, file_key, path);
  try {
    return read_key_file(path);
  } catch (const Failure& failure) {
    table.fail(file_key, failure.what());
  }
}

Key KeyReader::private_key(const Table& table, std::string_view name) {
  const std::optional<Key> key = optional_private_key(table, name);
  if (!key) table.fail(name, concat("is required, or else ", name, "_file", kMakePrivateKey));
  return *key;
}

Key KeyReader::public_key(const Table& table, std::string_view name) {
  const std::optional<Key> key = decode_key(table.string(name));
  if (!key)
    table.fail(name, concat(kNoKey, "; use what `pssp-broker generate-management-service-key` prints"));
  return *key;
}

void KeyReader::read_certificate(const Table& table, Listener& listener) {
  listener.certificate_file = secret_path(table, "certificate_file");
  listener.private_key_file = secret_path(table, "private_key_file");
  const auto certificate =
      read_pem(table, "certificate_file", listener.certificate_file, PEM_read_bio_X509, X509_free);
  if (!certificate)
    table.fail("certificate_file", "must name a PEM file, with the server's certificate first");
  const auto key =
      read_pem(table, "private_key_file", listener.private_key_file, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key) table.fail("private_key_file", "must name a PEM private key that has no passphrase");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    ERR_clear_error();
    table.fail("private_key_file",
               "is not the key of the first certificate in certificate_file; use that key");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    warnings_.push_back(
        table.describe("certificate_file", "has expired, so clients will refuse it; renew it"));
  }
  warn_if_exposed(table, "private_key_file", listener.private_key_file);
}

void KeyReader::warn_if_exposed(const Table& table, std::string_view key, const std::string& path) {
  if (!is_readable_by_others(path) || std::count(exposed_.begin(), exposed_.end(), path) != 0) return;
  exposed_.push_back(path);
  warnings_.push_back(
      table.describe(key, concat("other users can read this key; run chmod 600 ", printable(path))));
}

bool is_same_private_key(Key a, Key b) {
  for (Key* key : {&a, &b}) {
    key->front() &= 0xf8;
    key->back() &= 0x3f;
  }
  return a == b;
}

}  // namespace pssp::config
