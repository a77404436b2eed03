#include "common/crypto/transport.h"

namespace pssp::crypto {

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

std::string_view Transport::error() const {
  if (tls_) return tls_->error();
  return "a record has a bad length or tag";
}

}  // namespace pssp::crypto
