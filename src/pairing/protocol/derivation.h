#pragma once

#include <string>

#include "pairing/protocol/keys.h"

namespace pssp::pairing {

enum class Role { source, target };

// Proves in the offer that the target has seen the QR code.
Key derive_session_id(const Key& session_secret);

// What both devices work out once they know each other's key.
struct Agreement {
  Key conversation_key;
  Key sas_input;
  Key transcript_hash;

  // `peer` must be on the curve.
  static Agreement derive(const KeyPair& own, Role own_role, const PublicKey& peer,
                          const Key& session_secret);

  // The short authentication string: six digits for the users to compare.
  std::string code() const;
};

}  // namespace pssp::pairing
