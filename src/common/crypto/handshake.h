#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/failure.h"
#include "common/crypto/keys.h"
#include "common/crypto/transport.h"

// The aes-only handshake of docs/protocol.md: HELLO from the broker, KEY from the client. No I/O.
namespace pssp::crypto {

enum class Plane : uint8_t { data = 0, management = 1 };

inline constexpr size_t kHelloBytes = 102;

// The broker's side, for one connection. Send hello(), then pass what arrives to receive().
class BrokerHandshake {
 public:
  enum class Progress { incomplete, complete, failed };

  // Only tests pass the last two.
  BrokerHandshake(Plane plane, ExchangeKey static_key, ExchangeKey ephemeral_key = ExchangeKey::generate(),
                  const Key& challenge = random_key());

  std::string_view hello() const { return std::string_view(transcript_).substr(0, kHelloBytes); }

  // Takes the bytes of KEY off the front of `input`; what is left belongs to the transport. It is not
  // called again after `complete` or `failed`, which means: close without a reply.
  Progress receive(std::string_view& input);
  // Why it failed, for the log.
  std::string_view error() const { return error_; }

  // Once, after `complete`. The broker sends the first record.
  Transport take_transport() { return std::move(transport_); }

  // Management plane, after `complete`. These are a stranger's claims, and any bytes, until is_signed_by().
  std::string_view service_id() const;
  uint64_t signed_unix_ms() const;
  bool is_signed_by(const Key& ed25519_public_key) const;

 private:
  std::string_view key_message() const { return std::string_view(transcript_).substr(kHelloBytes); }
  size_t expected_key_bytes() const;
  Progress fail(std::string_view reason);

  Plane plane_;
  ExchangeKey static_key_;
  ExchangeKey ephemeral_key_;
  std::string transcript_;  // HELLO, then as much of KEY as has arrived.
  Transport transport_;
  std::string_view error_;
};

// The peer is not the broker that was expected. Nothing must be sent to it.
class HandshakeFailure : public Failure {
 public:
  enum class Kind { not_pssp, wrong_plane, pin_mismatch };

  HandshakeFailure(Kind kind, const std::string& message) : Failure(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

struct ServiceIdentity {
  std::string service_id;  // 1 to 255 bytes.
  Key ed25519_private_key{};
  uint64_t unix_ms = 0;
};

struct ClientHandshake {
  std::string key_message;
  Transport transport;  // Seal nothing before it has opened the broker's first record.
};

// The client's side: on the management plane with a `service`, else on the data plane. `hello` has
// kHelloBytes. Throws a HandshakeFailure. Only tests pass the last two.
ClientHandshake answer_hello(std::string_view hello, std::span<const Key> pins,
                             const std::optional<ServiceIdentity>& service = std::nullopt,
                             const ExchangeKey& ephemeral_key = ExchangeKey::generate(),
                             const Key& salt = random_key());

}  // namespace pssp::crypto
