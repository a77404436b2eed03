#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/crypto/primitives.h"

namespace pssp::push_gateway {

// AES-256-GCM keys by ID. The first seals, and all open. An envelope is `id.base64url(nonce, ciphertext,
// tag)`.
class Keyring {
 public:
  // One `ID:KEY` on each line; blank lines and those that start with # are skipped. Throws a Failure that
  // starts with `source` and quotes no key.
  static Keyring parse(std::string_view text, std::string_view source);
  // A line with a new key. Throws a Failure for a bad ID.
  static std::string generate_line(std::string_view id);

  // An envelope opens only for the `purpose` that it was sealed for.
  std::string seal(std::string_view purpose, std::string_view plaintext) const;
  std::optional<std::string> open(std::string_view purpose, std::string_view envelope) const;

  const std::string& sealing_id() const { return entries_.front().id; }
  // Whether it is an envelope under some key that is not here, as happens midway through a rotation.
  bool lacks_key_of(std::string_view envelope) const;
  // Whether the two have an ID or a key in common.
  bool overlaps(const Keyring& other) const;

 private:
  struct Entry {
    std::string id;
    crypto::Key key;
  };

  const Entry* find(std::string_view id) const;
  bool repeats(const Entry& entry) const;

  std::vector<Entry> entries_;
};

}  // namespace pssp::push_gateway
