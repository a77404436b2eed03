#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/byte_buffer.h"
#include "common/crypto/framing.h"
#include "common/crypto/records.h"
#include "common/crypto/tls.h"

namespace pssp::crypto {

// Turns the bytes of one socket into the frame stream and back. It does no I/O and belongs to one thread at a
// time; moving it takes along whatever it has half received. An aes-only one comes from crypto/handshake.h.
//
// With TLS or a framing, call seal() whenever has_output() is true after open(), even with nothing to say and
// even if open() failed: that is how handshake messages, alerts and pongs get out.
class Transport {
 public:
  // Plaintext.
  Transport() = default;
  static Transport records(const Key& send_key, const Key& receive_key);
  static Transport tls_server(const TlsContext& context);
  // It has output at once. Throws a Failure for an unusable name.
  static Transport tls_client(const TlsContext& context, const std::string& server_name);

  // From here on, the stream travels in `framing`'s frames. Not for aes-only.
  void add_framing(std::unique_ptr<Framing> framing) { framing_ = std::move(framing); }

  // Takes all of `from_socket`, cut anywhere, and appends only what is authenticated. False means that the
  // connection is over (see error()); what was appended, before the fault or the peer's TLS close, is good.
  bool open(std::string_view from_socket, ByteBuffer& plaintext) {
    if (records_) return records_->open(from_socket, plaintext);
    if (framing_) return open_framed(from_socket, plaintext);
    if (tls_) return tls_->open(from_socket, plaintext);
    plaintext.append(from_socket);
    return true;
  }

  // Appends to `to_socket`, in as few records as possible, so batch first. `plaintext` lies outside that
  // buffer, and is empty until established().
  void seal(std::string_view plaintext, ByteBuffer& to_socket) {
    if (records_) {
      records_->seal(plaintext, to_socket);
    } else if (framing_) {
      seal_framed(plaintext, to_socket);
    } else if (tls_) {
      tls_->seal(plaintext, to_socket);
    } else {
      to_socket.append(plaintext);
    }
  }

  // Appends the framing's last frame and TLS's close_notify, if any. Nothing is sealed or opened afterwards.
  void close(ByteBuffer& to_socket);

  // For an idle connection: frees the cipher contexts and the reassembly buffer. The next records in
  // each direction pay for keying a context again.
  void shrink() {
    if (records_) records_->shrink();
  }
  bool can_shrink() const { return records_ && records_->can_shrink(); }

  // If so, a caller may skip open() and seal(), and their copy.
  bool is_plaintext() const { return !records_ && !tls_ && !framing_; }
  // False during a TLS handshake.
  bool established() const { return !tls_ || tls_->established(); }
  bool has_output() const { return (tls_ && tls_->has_output()) || (framing_ && framing_->has_output()); }

  // Why open() failed.
  std::string_view error() const;
  // Whether the cause was only the orderly close of TLS or of the framing.
  bool closed_by_peer() const;
  // Whether the cause was the server's certificate: its chain, dates or name.
  bool certificate_rejected() const { return tls_ && tls_->certificate_rejected(); }

 private:
  bool open_framed(std::string_view from_socket, ByteBuffer& plaintext);
  void seal_framed(std::string_view plaintext, ByteBuffer& to_socket);
  bool framing_failed() const { return framing_ && !framing_->error().empty(); }

  // In place, so that it leaves nothing in the heap of the thread that made it.
  std::optional<RecordStream> records_;
  std::unique_ptr<TlsStream> tls_;
  std::unique_ptr<Framing> framing_;
};

}  // namespace pssp::crypto
