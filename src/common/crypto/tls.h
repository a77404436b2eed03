#pragma once

#include <openssl/bio.h>

#include <memory>
#include <string>

#include "common/base/byte_buffer.h"
#include "common/crypto/hello_limit.h"
#include "common/crypto/openssl.h"

namespace pssp::crypto {

enum class TlsService {
  // TLS 1.3, with ALPN pssp/1.
  pssp,
  // Also TLS 1.2, which is all that many microcontrollers have, with ECDHE and AEAD only. ALPN is optional.
  mqtt,
};

// Settings for TLS, without tickets, early data or renegotiation. Copies share them, on any thread,
// and a connection keeps its own alive, so a certificate can be replaced under running connections.
class TlsContext {
 public:
  // Both throw a Failure that names the file. The certificate file is PEM, with the chain after the leaf.
  static TlsContext server(const std::string& certificate_file, const std::string& private_key_file,
                           TlsService service = TlsService::pssp);
  // With an empty `ca_file`, the system's roots are trusted.
  static TlsContext client(const std::string& ca_file);

  SSL_CTX* get() const { return context_.get(); }

 private:
  explicit TlsContext(Owned<SSL_CTX> context) : context_(std::move(context)) {}

  std::shared_ptr<SSL_CTX> context_;
};

// One TLS connection. See Transport for the contract.
class TlsStream {
 public:
  // As much as an aes-only key may carry, and a sixth of what RFC 8446 allows AES-GCM.
  static constexpr uint64_t kBytesPerKey = uint64_t{1} << 36;

  // OpenSSL never changes keys by itself, so the server does, for both directions. TLS 1.2 cannot, so its
  // connection ends instead, with the first input after four times as many bytes.
  explicit TlsStream(const TlsContext& server_context, uint64_t bytes_per_key = kBytesPerKey);
  // `server_name` is the host name or IP address that the certificate must be for.
  TlsStream(const TlsContext& client_context, const std::string& server_name);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;

  bool open(std::string_view from_socket, ByteBuffer& plaintext);
  void seal(std::string_view plaintext, ByteBuffer& to_socket);
  void close(ByteBuffer& to_socket);

  bool established() const { return established_; }
  bool has_output() const { return !replies_.empty(); }
  const std::string& error() const { return error_; }
  bool certificate_rejected() const;
  bool closed_by_peer() const;

 private:
  void attach(const TlsContext& context);
  void continue_handshake();
  void note_result(int result);
  bool is_tls_1_2() const;
  std::string why_refuse(std::string_view from_socket);
  void update_keys_if_due();

  // OpenSSL reads and writes the caller's buffers through these. Its own memory BIOs would cost a copy,
  // and would keep their largest size for life.
  static const BIO_METHOD* bio_method();
  static int bio_read(BIO* bio, char* bytes, size_t size, size_t* count);
  static int bio_write(BIO* bio, const char* bytes, size_t size, size_t* count);

  Owned<SSL> ssl_;
  std::string_view input_;          // Only during open().
  ByteBuffer replies_;              // What TLS itself has to send.
  ByteBuffer* output_ = &replies_;  // The caller's buffer during seal().
  std::string error_;
  HelloLimit hello_limit_;
  uint64_t bytes_per_key_ = UINT64_MAX;
  uint64_t bytes_under_key_ = 0;  // On the socket, both ways.
  bool established_ = false;
};

}  // namespace pssp::crypto
