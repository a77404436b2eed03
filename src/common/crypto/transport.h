#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/crypto/records.h"
#include "common/crypto/tls.h"

namespace pssp::crypto {

// Turns the bytes of one socket into the frame stream and back. It does no I/O and belongs to one thread at a
// time; moving it takes along whatever it has half received. An aes-only one comes from crypto/handshake.h.
//
// With TLS, call seal() whenever has_output() is true after open(), even with nothing to say and even if
// open() failed: that is how handshake messages and alerts get out.
class Transport {
 public:
  // Plaintext.
  Transport() = default;
  static Transport records(const Key& send_key, const Key& receive_key);
  static Transport tls_server(const TlsContext& context);
  // It has output at once. Throws a Failure for an unusable name.
  static Transport tls_client(const TlsContext& context, const std::string& server_name);

  // Takes all of `from_socket`, cut anywhere, and appends only what is authenticated. False means that the
  // connection is over (see error()); what was appended, before the fault or the peer's TLS close, is good.
  bool open(std::string_view from_socket, ByteBuffer& plaintext) {
    if (records_) return records_->open(from_socket, plaintext);
    if (tls_) return tls_->open(from_socket, plaintext);
    plaintext.append(from_socket);
    return true;
  }

  // Appends to `to_socket`, in as few records as possible, so batch first. `plaintext` lies outside that
  // buffer, and is empty until established().
  void seal(std::string_view plaintext, ByteBuffer& to_socket) {
    if (records_) {
      records_->seal(plaintext, to_socket);
    } else if (tls_) {
      tls_->seal(plaintext, to_socket);
    } else {
      to_socket.append(plaintext);
    }
  }

  // Appends TLS's close_notify, if any. Nothing is sealed or opened afterwards.
  void close(ByteBuffer& to_socket) {
    if (tls_) tls_->close(to_socket);
  }

  // For an idle connection: frees the cipher contexts and the reassembly buffer. The next records in
  // each direction pay for keying a context again.
  void shrink() {
    if (records_) records_->shrink();
  }
  bool can_shrink() const { return records_ && records_->can_shrink(); }

  // If so, a caller may skip open() and seal(), and their copy.
  bool is_plaintext() const { return !records_ && !tls_; }
  // False during a TLS handshake.
  bool established() const { return !tls_ || tls_->established(); }
  bool has_output() const { return tls_ && tls_->has_output(); }

  // Why open() failed.
  std::string_view error() const;
  // Whether the cause was only TLS's orderly close.
  bool closed_by_peer() const { return tls_ && tls_->closed_by_peer(); }
  // Whether the cause was the server's certificate: its chain, dates or name.
  bool certificate_rejected() const { return tls_ && tls_->certificate_rejected(); }

 private:
  // In place, so that it leaves nothing in the heap of the thread that made it.
  std::optional<RecordStream> records_;
  std::unique_ptr<TlsStream> tls_;
};

}  // namespace pssp::crypto
