#include "pairing/websocket/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstring>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::websocket {
namespace {

[[noreturn]] void throw_unusable(std::string_view what, const std::string& path) {
  const unsigned long error = ERR_peek_error();
  const char* reason =
      ERR_SYSTEM_ERROR(error) ? std::strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
  ERR_clear_error();
  throw Failure(concat("cannot use ", printable(path), " as ", what, ": ",
                       reason != nullptr ? reason : "it is not a PEM file of that kind"));
}

TlsContext new_context(const SSL_METHOD* method) {
  TlsContext context(SSL_CTX_new(method));
  PSSP_CHECK(context && SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) == 1);
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  return context;
}

}  // namespace

void TlsContextDeleter::operator()(SSL_CTX* context) const {
  SSL_CTX_free(context);
}

TlsContext server_tls(const std::string& certificate_file, const std::string& private_key_file) {
  TlsContext context = new_context(TLS_server_method());
  // A service has no terminal on which to ask for a passphrase.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) != 1) {
    throw_unusable("the certificate", certificate_file);
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), private_key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    throw_unusable("the certificate's private key", private_key_file);
  }
  return context;
}

TlsContext client_tls(const std::string& ca_file) {
  TlsContext context = new_context(TLS_client_method());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  if (ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else if (SSL_CTX_load_verify_file(context.get(), ca_file.c_str()) != 1) {
    throw_unusable("trusted certificates", ca_file);
  }
  return context;
}

void expect_host(SSL* connection, const std::string& host) {
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(connection), host.c_str()) == 1) return;
  PSSP_CHECK(SSL_set1_host(connection, host.c_str()) == 1);
  // A name too long for SNI is too long for a certificate too, so the handshake reports it.
  SSL_set_tlsext_host_name(connection, host.c_str());
  ERR_clear_error();
}

std::string certificate_problem(const SSL* connection) {
  const long result = SSL_get_verify_result(connection);
  return result == X509_V_OK ? "" : X509_verify_cert_error_string(result);
}

}  // namespace pssp::websocket
