// KEY as the broker reads it, cut anywhere, and HELLO as a client reads it.

#include "common/crypto/handshake.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

using crypto::BrokerHandshake;
using Progress = BrokerHandshake::Progress;

const crypto::ExchangeKey& fixed_key() {
  static const crypto::ExchangeKey key(crypto::Key{1, 2, 3});
  return key;
}

// Returns how far it got, and how many bytes it left for the transport.
std::pair<Progress, size_t> receive_key(crypto::Plane plane, std::string_view input, size_t chunk_bytes) {
  BrokerHandshake handshake(plane, fixed_key(), fixed_key(), {});
  while (!input.empty()) {
    std::string_view chunk = take_chunk(input, chunk_bytes);
    const Progress progress = handshake.receive(chunk);
    if (progress == Progress::failed) return {progress, 0};
    if (progress == Progress::complete) {
      if (plane == crypto::Plane::management) {
        static const crypto::Key service_key = crypto::public_key(crypto::KeyType::ed25519, {4, 5, 6});
        require(handshake.service_id().size() <= UINT8_MAX && !handshake.is_signed_by(service_key));
      }
      return {progress, chunk.size() + input.size()};
    }
    require(chunk.empty());
  }
  return {Progress::incomplete, 0};
}

void receive_hello(std::string_view hello) {
  const crypto::Key pin = *crypto::key_from_bytes(hello.substr(38, 32));
  try {
    const crypto::ClientHandshake answer =
        crypto::answer_hello(hello, {&pin, 1}, std::nullopt, fixed_key(), {});
    require(hello.starts_with("PSSP") && answer.key_message.size() == 70);
  } catch (const crypto::HandshakeFailure& failure) {
    require(failure.kind() != crypto::HandshakeFailure::Kind::pin_mismatch || hello.starts_with("PSSP"));
  }
}

}  // namespace

void run(std::string_view input) {
  const uint8_t choice = take_byte(input);
  const auto plane = static_cast<crypto::Plane>(choice & 1);
  require(receive_key(plane, input, 1 + choice / 2) == receive_key(plane, input, input.size()));
  if (input.size() >= crypto::kHelloBytes) receive_hello(input.substr(0, crypto::kHelloBytes));
}

}  // namespace pssp::fuzz
