#pragma once

#include <string>
#include <vector>

#include "pssp/error.h"

namespace pssp {

// Where a broker is, how to recognise it, and who to log in as. Every function throws Error.
struct Profile {
  enum class Security { aes_only, tls, plaintext };

  std::string address;  // "host:port" or "[IPv6]:port"
  Security security = Security::aes_only;
  std::vector<std::string> pins;  // aes_only: the broker's public keys in base64url. One must match.
  std::string ca_file;            // tls: empty for the system's roots.
  std::string server_name;        // tls: empty for the host of `address`.
  std::string client_id;
  std::string username;
  std::string password;

  // A relative `ca_file` is taken to be beside the profile.
  static Profile load(const std::string& path);
  // Loads the file that PSSP_PROFILE names.
  static Profile from_environment();

  void validate() const;
  std::string to_toml() const;
  // Creates or replaces the file, atomically and with mode 0600.
  void save(const std::string& path) const;
};

}  // namespace pssp
