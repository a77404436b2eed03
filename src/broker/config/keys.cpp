#include "broker/config/keys.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <ctime>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/crypto/tls.h"

namespace pssp::config {
namespace {

constexpr size_t kMaxKeyFileBytes = 4 * kKiB;
constexpr std::string_view kNoPath = "must be a path, but looks like the key itself";
constexpr std::string_view kNoKey = "is a placeholder or a damaged key, not 32 bytes in base64url";
constexpr std::string_view kMakePrivateKey = "; make one with `pssp-broker generate-aes-only-private-key`";

// A key that was pasted where its path belongs must not come back in a "cannot open" message.
bool is_pasted_secret(std::string_view path) {
  if (path.find("-----BEGIN") != path.npos) return true;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (decode_key(path) || decode_key(name)) && !path_exists(std::string(path));
}

std::string secret_path(const toml::Table& table, std::string_view key) {
  std::string path = table.path(key);
  if (path_exists(path)) return path;
  table.fail(
      key,
      is_pasted_secret(table.string(key))
          ? std::string(kNoPath)
          : concat(printable(path),
                   " does not exist or cannot be reached; a relative path starts at this file's folder"));
}

bool is_for_host(X509* certificate, const std::string& host) {
  constexpr int kNoIpAddress = -2;
  const int as_address = X509_check_ip_asc(certificate, host.c_str(), 0);
  if (as_address != kNoIpAddress) return as_address == 1;
  return X509_check_host(certificate, host.data(), host.size(), 0, nullptr) == 1;
}

}  // namespace

std::optional<Key> decode_key(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string url_safe(trim(text));
  std::replace(url_safe.begin(), url_safe.end(), '+', '-');
  std::replace(url_safe.begin(), url_safe.end(), '/', '_');
  const std::optional<Key> key = crypto::key_from_text(url_safe);
  return key == Key{} ? std::nullopt : key;
}

Key read_key_file(crypto::KeyType type, const std::string& path) {
  if (is_pasted_secret(path)) throw Failure(concat("the private key file ", kNoPath));
  const std::string text = read_file(path, kMaxKeyFileBytes);
  const std::optional<Key> key = decode_key(text);
  return key ? *key : crypto::parse_private_key(type, text, printable(path));
}

std::optional<Key> KeyReader::optional_private_key(const toml::Table& table, std::string_view name) {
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
    return read_key_file(crypto::KeyType::x25519, path);
  } catch (const Failure& failure) {
    table.fail(file_key, failure.what());
  }
}

Key KeyReader::private_key(const toml::Table& table, std::string_view name) {
  const std::optional<Key> key = optional_private_key(table, name);
  if (!key) table.fail(name, concat("is required, or else ", name, "_file", kMakePrivateKey));
  return *key;
}

Key KeyReader::public_key(const toml::Table& table, std::string_view name) {
  const std::optional<Key> key = decode_key(table.string(name));
  if (!key)
    table.fail(name, concat(kNoKey, "; use what `pssp-broker generate-management-service-key` prints"));
  return *key;
}

void KeyReader::read_certificate(const toml::Table& table, Listener& listener) {
  listener.certificate_file = secret_path(table, "certificate_file");
  listener.private_key_file = secret_path(table, "private_key_file");
  try {
    const auto context = crypto::TlsContext::server(listener.certificate_file, listener.private_key_file);
    X509* certificate = SSL_CTX_get0_certificate(context.get());
    if (table.has("advertised_address") && !is_for_host(certificate, listener.advertised_address.host)) {
      warnings_.push_back(table.describe(
          "advertised_address",
          concat("the certificate does not name ", listener.advertised_address.host,
                 ", so clients that connect to it will refuse the broker; advertise one of its names")));
    }
    if (tm expiry{}; ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &expiry) == 1)
      listener.certificate_expires_unix_seconds = std::max<time_t>(timegm(&expiry), 0);
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
      warnings_.push_back(
          table.describe("certificate_file", "has expired, so clients will refuse it; renew it"));
    }
  } catch (const Failure& failure) {
    table.fail("certificate_file", failure.what());
  }
  warn_if_exposed(table, "private_key_file", listener.private_key_file);
}

void KeyReader::warn_if_exposed(const toml::Table& table, std::string_view key, const std::string& path) {
  if (!is_readable_by_others(path) || std::count(exposed_.begin(), exposed_.end(), path) != 0) return;
  exposed_.push_back(path);
  warnings_.push_back(
      table.describe(key, concat("other users can read this key; run chmod 600 ", printable(path))));
}

std::string pin_of(const Key& private_key) {
  return crypto::key_to_text(crypto::public_key(crypto::KeyType::x25519, private_key));
}

}  // namespace pssp::config
