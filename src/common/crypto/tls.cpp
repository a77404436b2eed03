#include "common/crypto/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::crypto {
namespace {

constexpr std::string_view kAlpnList = "\x06pssp/1";
constexpr std::string_view kClosedByPeer = "closed by the peer";
constexpr size_t kTlsReadBytes = 16 * kKiB;
constexpr const char* kTls12Ciphers = "ECDHE+AESGCM:ECDHE+CHACHA20";
// A TLS 1.2 connection has one key, which may carry this many times what a TLS 1.3 key does before its
// update.
constexpr uint64_t kTls12KeyStretch = 4;

template <TlsService kService>
int select_protocol(SSL*, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned offered_size, void*) {
  for (ByteReader names({reinterpret_cast<const char*>(offered), offered_size}); !names.at_end();) {
    const std::string_view name = names.take_sized<uint8_t>();
    if (kService == TlsService::pssp ? name == kAlpnList.substr(1) : name == "mqtt" || name == "http/1.1") {
      *chosen = as_unsigned(name.data());
      *chosen_size = name.size();
      return SSL_TLSEXT_ERR_OK;
    }
  }
  // Firmware that was written for a cloud's broker often names that cloud's own protocol.
  return kService == TlsService::pssp ? SSL_TLSEXT_ERR_ALERT_FATAL : SSL_TLSEXT_ERR_NOACK;
}

bool has_agreed_on_protocol(const SSL* connection) {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(connection, &name, &size);
  return std::string_view(reinterpret_cast<const char*>(name), size) == kAlpnList.substr(1);
}

Owned<SSL_CTX> new_tls_context(const SSL_METHOD* method) {
  ERR_clear_error();
  Owned<SSL_CTX> context(SSL_CTX_new(method));
  if (!context) throw Failure(concat("cannot set up TLS: ", take_openssl_error()));
  SSL_CTX_set_min_proto_version(context.get(), TLS1_3_VERSION);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_max_early_data(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  return context;
}

}  // namespace

TlsContext TlsContext::server(const std::string& certificate_file, const std::string& private_key_file,
                              TlsService service) {
  Owned<SSL_CTX> context = new_tls_context(TLS_server_method());
  if (service == TlsService::pssp) {
    SSL_CTX_set_alpn_select_cb(context.get(), select_protocol<TlsService::pssp>, nullptr);
  } else {
    SSL_CTX_set_alpn_select_cb(context.get(), select_protocol<TlsService::mqtt>, nullptr);
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
    SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    if (SSL_CTX_set_cipher_list(context.get(), kTls12Ciphers) != 1) {
      throw Failure(concat("cannot set up TLS 1.2: ", take_openssl_error()));
    }
  }
  // Without a callback, OpenSSL would ask for a passphrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate_file.c_str()) != 1) {
    throw Failure(concat("cannot load a PEM certificate from ", printable(certificate_file), ": ",
                         take_openssl_error()));
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), private_key_file.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    throw Failure(concat("cannot use ", printable(private_key_file), " as the unencrypted PEM key of ",
                         printable(certificate_file), ": ", take_openssl_error()));
  }
  return TlsContext(std::move(context));
}

TlsContext TlsContext::client(const std::string& ca_file) {
  Owned<SSL_CTX> context = new_tls_context(TLS_client_method());
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_alpn_protos(context.get(), as_unsigned(kAlpnList.data()), kAlpnList.size());
  if (ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(context.get());
  } else if (SSL_CTX_load_verify_file(context.get(), ca_file.c_str()) != 1) {
    throw Failure(
        concat("cannot load PEM certificates from ", printable(ca_file), ": ", take_openssl_error()));
  }
  return TlsContext(std::move(context));
}

TlsStream::TlsStream(const TlsContext& server_context, uint64_t bytes_per_key)
    : bytes_per_key_(bytes_per_key) {
  attach(server_context);
  SSL_set_accept_state(ssl_.get());
}

TlsStream::TlsStream(const TlsContext& client_context, const std::string& server_name) {
  attach(client_context);
  SSL_set_connect_state(ssl_.get());
  SSL_set_hostflags(ssl_.get(), X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const char* name = server_name.c_str();
  const bool is_ip = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl_.get()), name) == 1;
  // OpenSSL takes an empty name for "check none".
  if (!is_ip && (server_name.empty() || SSL_set1_host(ssl_.get(), name) != 1 ||
                 SSL_set_tlsext_host_name(ssl_.get(), name) != 1)) {
    ERR_clear_error();
    throw Failure(concat("\"", printable(server_name), "\" is no valid TLS server name"));
  }
  continue_handshake();
}

void TlsStream::attach(const TlsContext& context) {
  ssl_.reset(SSL_new(context.get()));
  BIO* bio = BIO_new(bio_method());
  PSSP_CHECK(ssl_ && bio != nullptr);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  // An idle connection would otherwise hold 34 KiB of record buffers.
  SSL_set_mode(ssl_.get(), SSL_MODE_RELEASE_BUFFERS);
}

const BIO_METHOD* TlsStream::bio_method() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* created = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "pssp");
    PSSP_CHECK(created != nullptr);
    BIO_meth_set_read_ex(created, bio_read);
    BIO_meth_set_write_ex(created, bio_write);
    BIO_meth_set_ctrl(created,
                      [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH; });
    return created;
  }();
  return method;
}

int TlsStream::bio_read(BIO* bio, char* bytes, size_t size, size_t* count) {
  std::string_view& input = static_cast<TlsStream*>(BIO_get_data(bio))->input_;
  BIO_clear_retry_flags(bio);
  *count = input.copy(bytes, size);
  input.remove_prefix(*count);
  if (*count == 0) BIO_set_retry_read(bio);
  return *count > 0;
}

int TlsStream::bio_write(BIO* bio, const char* bytes, size_t size, size_t* count) {
  static_cast<TlsStream*>(BIO_get_data(bio))->output_->append({bytes, size});
  *count = size;
  return 1;
}

void TlsStream::continue_handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1) return note_result(result);
  // Another service may hold the same certificate, and must not be sent a password.
  established_ = SSL_is_server(ssl_.get()) == 1 || has_agreed_on_protocol(ssl_.get());
  if (!established_) error_ = concat("the peer does not offer the protocol ", kAlpnList.substr(1));
}

void TlsStream::note_result(int result) {
  const int kind = SSL_get_error(ssl_.get(), result);
  if (kind == SSL_ERROR_WANT_READ) return;
  if (kind == SSL_ERROR_ZERO_RETURN) {
    error_ = kClosedByPeer;
  } else {
    error_ = take_openssl_error();
    if (certificate_rejected()) error_ = X509_verify_cert_error_string(SSL_get_verify_result(ssl_.get()));
  }
}

bool TlsStream::is_tls_1_2() const {
  return SSL_version(ssl_.get()) == TLS1_2_VERSION;
}

// Why OpenSSL is not to see this input, or "" if it may.
std::string TlsStream::why_refuse(std::string_view from_socket) {
  // The version is known only once the ClientHello has passed.
  if (is_tls_1_2()) {
    return bytes_under_key_ / kTls12KeyStretch < bytes_per_key_ ? ""
                                                                : "the TLS 1.2 key is used up; connect again";
  }
  if (established_ || SSL_is_server(ssl_.get()) != 1 || hello_limit_.allows(from_socket)) return "";
  return concat("a ClientHello may have ", HelloLimit::kMaxBytes, " bytes");
}

// The update goes out ahead of the next write, and the client answers it ahead of its own.
void TlsStream::update_keys_if_due() {
  if (bytes_under_key_ < bytes_per_key_ || is_tls_1_2()) return;
  if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_REQUESTED) == 1) bytes_under_key_ = 0;
}

bool TlsStream::closed_by_peer() const {
  return error_ == kClosedByPeer;
}

bool TlsStream::certificate_rejected() const {
  return SSL_get_verify_result(ssl_.get()) != X509_V_OK;
}

bool TlsStream::open(std::string_view from_socket, ByteBuffer& plaintext) {
  if (error_.empty()) error_ = why_refuse(from_socket);
  if (!error_.empty()) return false;
  input_ = from_socket;
  bytes_under_key_ += from_socket.size();
  if (!established_) continue_handshake();
  while (established_ && error_.empty() && (!input_.empty() || SSL_pending(ssl_.get()) > 0)) {
    // The caller's buffer grows by what there is to read, not by a whole record for a few bytes.
    const size_t room = std::min(kTlsReadBytes, input_.size() + SSL_pending(ssl_.get()));
    const size_t before = plaintext.size();
    size_t count = 0;
    ERR_clear_error();
    const int result = SSL_read_ex(ssl_.get(), plaintext.extend(room), room, &count);
    plaintext.truncate(before + count);
    if (result != 1) note_result(result);
  }
  input_ = {};
  return error_.empty();
}

void TlsStream::seal(std::string_view plaintext, ByteBuffer& to_socket) {
  to_socket.append(replies_.view());
  replies_ = {};
  if (plaintext.empty() || !error_.empty()) return;
  PSSP_CHECK(established_);
  update_keys_if_due();
  const size_t before = to_socket.size();
  output_ = &to_socket;
  size_t count = 0;
  ERR_clear_error();
  if (SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count) != 1)
    error_ = take_openssl_error();
  output_ = &replies_;
  bytes_under_key_ += to_socket.size() - before;
}

void TlsStream::close(ByteBuffer& to_socket) {
  if (established_ && error_.empty()) SSL_shutdown(ssl_.get());
  ERR_clear_error();
  error_ = "closed";
  seal({}, to_socket);
}

}  // namespace pssp::crypto
