// Both ends of NIP-01: each line goes to the relay as a client's message, and to a device as the relay's.

#include "common/base/text.h"
#include "fuzz.h"
#include "pairing/protocol/relay_link.h"
#include "pairing/relay/relay.h"

namespace pssp::fuzz {
namespace {

struct CheckedTransport : pairing::relay::Transport {
  bool send(pairing::relay::ConnectionId /*id*/, std::string text) override {
    require(json::parse(text).if_array() != nullptr);
    return true;
  }
  void close(pairing::relay::ConnectionId /*id*/) override {}
};

}  // namespace

void run(std::string_view input) {
  static const pairing::KeyPair keys = pairing::KeyPair::generate();
  const Now now{.unix_us = 1'700'000'000'000'000};
  CheckedTransport transport;
  pairing::relay::Relay relay({}, transport);
  pairing::Source source({.data = pairing::SecretText("secret")}, "", {}, now, keys);
  pairing::RelayLink link(source);
  relay.on_open(0);
  relay.on_open(1);
  for (pairing::relay::ConnectionId id = 0; !input.empty(); id ^= 1) {
    const std::string_view line = take_chunk(input, input.find('\n'));
    take_byte(input);
    relay.on_text(id, line, now);
    link.on_frame(line, now);
  }
  // No input knows the session secret.
  require(source.state() == pairing::State::waiting && source.take_outgoing().empty());
  require(!has_control_character(link.failure().value_or("")));
}

}  // namespace pssp::fuzz
