#include "common/crypto/handshake.h"

#include <algorithm>

#include "common/base/text.h"

namespace pssp::crypto {
namespace {

constexpr std::string_view kMagic = "PSSP";
constexpr char kVersion = 1;
constexpr std::string_view kSignatureLabel = "pssp/1 management";

// HELLO and KEY both start with the magic, the version and the plane.
constexpr size_t kVersionAt = 4;
constexpr size_t kPlaneAt = 5;
constexpr size_t kPreambleBytes = 6;
constexpr size_t kBrokerStaticAt = 38;
constexpr size_t kBrokerEphemeralAt = 70;
constexpr size_t kClientEphemeralAt = 6;
constexpr size_t kSaltAt = 38;
constexpr size_t kDataKeyBytes = 70;
constexpr size_t kServiceIdAt = 79;  // After the time and the ID's length.

enum class Side { client, broker };

std::string preamble(Plane plane) {
  return concat(kMagic, kVersion, static_cast<char>(plane));
}

Key key_at(std::string_view message, size_t offset) {
  Key key;
  std::memcpy(key.data(), message.data() + offset, key.size());
  return key;
}

// Null if either exchange failed.
std::optional<Transport> derive_transport(Side side, std::optional<Key> static_secret,
                                          std::optional<Key> ephemeral_secret, std::string_view transcript) {
  if (!static_secret || !ephemeral_secret) return std::nullopt;
  std::array secrets{*static_secret, *ephemeral_secret};
  std::string derived = hkdf_sha256({reinterpret_cast<const char*>(secrets.data()), sizeof secrets},
                                    transcript.substr(kHelloBytes + kSaltAt, sizeof(Key)),
                                    concat("pssp/1 keys", as_view(sha256(transcript))), 2 * sizeof(Key));
  Key to_broker = key_at(derived, 0);
  Key to_client = key_at(derived, sizeof(Key));
  Transport transport = side == Side::client ? Transport::records(to_broker, to_client)
                                             : Transport::records(to_client, to_broker);
  for (Key* secret : {&*static_secret, &*ephemeral_secret, &to_broker, &to_client}) wipe(*secret);
  wipe(secrets.data(), sizeof secrets);
  wipe(derived);
  return transport;
}

void check_hello(std::string_view hello, Plane plane, std::span<const Key> pins) {
  using Kind = HandshakeFailure::Kind;
  if (!hello.starts_with(kMagic) || hello[kVersionAt] == 0) {
    throw HandshakeFailure(Kind::not_pssp, "the peer is no aes-only PSSP listener");
  }
  if (hello[kPlaneAt] != static_cast<char>(plane)) {
    throw HandshakeFailure(Kind::wrong_plane, plane == Plane::data
                                                  ? "this is the management listener, not a data listener"
                                                  : "this is a data listener, not the management listener");
  }
  const Key presented = key_at(hello, kBrokerStaticAt);
  if (std::find(pins.begin(), pins.end(), presented) == pins.end()) {
    throw HandshakeFailure(Kind::pin_mismatch,
                           concat("the broker's public key ", key_to_text(presented), " matches no pin"));
  }
}

}  // namespace

BrokerHandshake::BrokerHandshake(Plane plane, ExchangeKey static_key, ExchangeKey ephemeral_key,
                                 const Key& challenge)
    : plane_(plane),
      static_key_(std::move(static_key)),
      ephemeral_key_(std::move(ephemeral_key)),
      transcript_(concat(preamble(plane), as_view(challenge), as_view(static_key_.public_key()),
                         as_view(ephemeral_key_.public_key()))) {}

// As far as the bytes so far tell.
size_t BrokerHandshake::expected_key_bytes() const {
  if (plane_ == Plane::data) return kDataKeyBytes;
  if (key_message().size() < kServiceIdAt) return kServiceIdAt;
  return kServiceIdAt + static_cast<uint8_t>(key_message()[kServiceIdAt - 1]) + kSignatureBytes;
}

BrokerHandshake::Progress BrokerHandshake::receive(std::string_view& input) {
  while (!input.empty() && key_message().size() < expected_key_bytes()) {
    const std::string_view taken = input.substr(0, expected_key_bytes() - key_message().size());
    transcript_ += taken;
    input.remove_prefix(taken.size());
  }
  // A client of another protocol is turned away at its first wrong byte, not at the timeout.
  if (!preamble(plane_).starts_with(key_message().substr(0, kPreambleBytes))) {
    return fail("wrong magic, version or plane");
  }
  if (key_message().size() < expected_key_bytes()) return Progress::incomplete;

  const Key client_key = key_at(key_message(), kClientEphemeralAt);
  std::optional<Transport> transport =
      derive_transport(Side::broker, static_key_.shared_secret(client_key),
                       ephemeral_key_.shared_secret(client_key), transcript_);
  if (!transport) return fail("the client's key has low order");
  transport_ = std::move(*transport);
  return Progress::complete;
}

BrokerHandshake::Progress BrokerHandshake::fail(std::string_view reason) {
  error_ = reason;
  return Progress::failed;
}

std::string_view BrokerHandshake::service_id() const {
  return ByteReader(key_message().substr(kServiceIdAt - 1)).take_sized<uint8_t>();
}

uint64_t BrokerHandshake::signed_unix_ms() const {
  return ByteReader(key_message().substr(kDataKeyBytes)).read<uint64_t>();
}

bool BrokerHandshake::is_signed_by(const Key& ed25519_public_key) const {
  const std::string_view transcript = transcript_;
  const size_t signed_bytes = transcript.size() - kSignatureBytes;
  return ed25519_verify(ed25519_public_key, concat(kSignatureLabel, transcript.substr(0, signed_bytes)),
                        transcript.substr(signed_bytes));
}

ClientHandshake answer_hello(std::string_view hello, std::span<const Key> pins,
                             const std::optional<ServiceIdentity>& service, const ExchangeKey& ephemeral_key,
                             const Key& salt) {
  PSSP_CHECK(hello.size() == kHelloBytes);
  const Plane plane = service ? Plane::management : Plane::data;
  check_hello(hello, plane, pins);

  ByteBuffer transcript(concat(hello, preamble(plane), as_view(ephemeral_key.public_key()), as_view(salt)));
  if (service) {
    PSSP_CHECK(service->service_id.size() <= UINT8_MAX);
    transcript.append_be(service->unix_ms);
    transcript.append_sized<uint8_t>(service->service_id);
    transcript.append(ed25519_sign(service->ed25519_private_key, concat(kSignatureLabel, transcript.view())));
  }
  std::optional<Transport> transport =
      derive_transport(Side::client, ephemeral_key.shared_secret(key_at(hello, kBrokerStaticAt)),
                       ephemeral_key.shared_secret(key_at(hello, kBrokerEphemeralAt)), transcript.view());
  if (!transport) throw HandshakeFailure(HandshakeFailure::Kind::not_pssp, "the peer's key has low order");
  return {std::string(transcript.view().substr(kHelloBytes)), std::move(*transport)};
}

}  // namespace pssp::crypto
