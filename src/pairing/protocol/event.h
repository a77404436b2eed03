#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "pairing/protocol/keys.h"

namespace pssp::pairing {

inline constexpr uint64_t kPairingKind = 24134;

using EventId = std::array<uint8_t, 32>;

// A signed Nostr event (NIP-01).
struct Event {
  EventId id{};
  PublicKey author{};
  uint64_t created_at = 0;
  uint64_t kind = kPairingKind;
  std::vector<std::vector<std::string>> tags;
  std::string content;
  Signature signature{};

  // Checks the shape only, and throws a json::Error that names the member at fault.
  static Event from_json(const json::Value& value);
  json::Object to_json() const;

  EventId computed_id() const;
  // Sets the author, the ID and the signature.
  void sign(const KeyPair& keys);
  // Whether the ID matches the contents and the author signed it.
  bool is_authentic() const;
  bool is_addressed_to(const PublicKey& recipient) const;
};

// ["EVENT", event], as a publisher sends it to a relay.
std::string publish_frame(const Event& event);

// The size of that frame for a pairing message of this length.
size_t publish_frame_bytes(size_t plaintext_bytes);

}  // namespace pssp::pairing
