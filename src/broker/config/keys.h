#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "broker/config/config.h"
#include "common/crypto/keys.h"
#include "common/toml/table.h"

namespace pssp::config {

// 32 bytes in either base64 alphabet, padded or not, with any BOM and white space around them.
std::optional<Key> decode_key(std::string_view text);

// A file that holds one such key, or PKCS#8 PEM. Throws a Failure that shows nothing of its contents.
Key read_key_file(crypto::KeyType type, const std::string& path);

// Reads the keys and certificates that a configuration holds or names, and warns of those that are exposed.
class KeyReader {
 public:
  KeyReader(std::string config_path, std::vector<std::string>& warnings)
      : config_path_(std::move(config_path)), warnings_(warnings) {}

  // From `name`, or from the file at `name`_file.
  std::optional<Key> optional_private_key(const toml::Table& table, std::string_view name);
  Key private_key(const toml::Table& table, std::string_view name);
  static Key public_key(const toml::Table& table, std::string_view name);

  // Fills in a TLS listener's two files, having checked that they belong together. Its advertised address is
  // set.
  void read_certificate(const toml::Table& table, Listener& listener);

 private:
  void warn_if_exposed(const toml::Table& table, std::string_view key, const std::string& path);

  std::string config_path_;
  std::vector<std::string>& warnings_;
  std::vector<std::string> exposed_;  // Each file is warned of once.
};

// The public key of a listener's private key, as text. Compare keys by this, since X25519 ignores five bits
// of a private key.
std::string pin_of(const Key& private_key);

}  // namespace pssp::config
