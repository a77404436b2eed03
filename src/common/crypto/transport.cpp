#include "common/crypto/transport.h"

namespace pssp::crypto {
namespace {

// Output is framed this much at a time, which keeps frames_in_passing() small.
constexpr size_t kFramingSliceBytes = 64 * kKiB;

// An empty buffer for frames on their way from or to TLS. All connections of a thread share it.
ByteBuffer& frames_in_passing() {
  thread_local ByteBuffer buffer;
  buffer.clear();
  return buffer;
}

}  // namespace

Transport Transport::records(const Key& send_key, const Key& receive_key) {
  Transport transport;
  transport.records_.emplace(send_key, receive_key);
  return transport;
}

Transport Transport::tls_server(const TlsContext& context) {
  Transport transport;
  transport.tls_ = std::make_unique<TlsStream>(context);
  return transport;
}

Transport Transport::tls_client(const TlsContext& context, const std::string& server_name) {
  Transport transport;
  transport.tls_ = std::make_unique<TlsStream>(context, server_name);
  return transport;
}

bool Transport::open_framed(std::string_view from_socket, ByteBuffer& plaintext) {
  if (!tls_) return framing_->open(from_socket, plaintext);
  ByteBuffer& frames = frames_in_passing();
  const bool is_open = tls_->open(from_socket, frames);
  return framing_->open(frames.view(), plaintext) && is_open;
}

void Transport::seal_framed(std::string_view plaintext, ByteBuffer& to_socket) {
  if (!tls_) return framing_->seal(plaintext, to_socket);
  do {
    const std::string_view slice = plaintext.substr(0, kFramingSliceBytes);
    plaintext.remove_prefix(slice.size());
    ByteBuffer& frames = frames_in_passing();
    framing_->seal(slice, frames);
    tls_->seal(frames.view(), to_socket);
  } while (!plaintext.empty());
}

void Transport::close(ByteBuffer& to_socket) {
  if (!tls_) {
    if (framing_) framing_->close(to_socket);
    return;
  }
  if (framing_) {
    ByteBuffer& frames = frames_in_passing();
    framing_->close(frames);
    tls_->seal(frames.view(), to_socket);
  }
  tls_->close(to_socket);
}

bool Transport::closed_by_peer() const {
  return framing_failed() ? framing_->closed_by_peer() : tls_ && tls_->closed_by_peer();
}

std::string_view Transport::error() const {
  if (framing_failed()) return framing_->error();
  if (tls_) return tls_->error();
  return "a record has a bad length or tag";
}

}  // namespace pssp::crypto
