#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

namespace pssp::websocket {

struct TlsContextDeleter {
  void operator()(SSL_CTX* context) const;
};
using TlsContext = std::unique_ptr<SSL_CTX, TlsContextDeleter>;

// Both allow TLS 1.2 and later, and throw a Failure that names the file they cannot use.
TlsContext server_tls(const std::string& certificate_file, const std::string& private_key_file);
// With an empty `ca_file` it trusts the system's roots.
TlsContext client_tls(const std::string& ca_file);

// Makes the handshake fail unless the certificate is for this name or IP address.
void expect_host(SSL* connection, const std::string& host);

// Why the peer's certificate was refused, or "" if it was not.
std::string certificate_problem(const SSL* connection);

}  // namespace pssp::websocket
