#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/address.h"
#include "pairing/protocol/keys.h"
#include "pairing/protocol/secret_text.h"

namespace pssp::pairing {

inline constexpr size_t kMaxUriBytes = 2048;

struct RelayUrl {
  // As given; printable ASCII.
  std::string text;
  bool tls = false;
  Address address;
  // The path and query.
  std::string target;

  // Throws a Failure unless it is ws:// or wss:// with a host.
  static RelayUrl parse(std::string_view text);
};

// What the QR code says: nostrpair://<source key>?secret=<session secret>&relay=<url>&v=1
struct Invitation {
  PublicKey source{};
  Key session_secret;
  std::vector<RelayUrl> relays;

  // Both throw a Failure that names the cause and does not quote the secret.
  static Invitation parse(std::string_view uri);
  SecretText to_uri() const;
};

}  // namespace pssp::pairing
