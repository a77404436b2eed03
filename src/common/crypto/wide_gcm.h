#pragma once

#include "common/crypto/primitives.h"

// AES-256-GCM on 512-bit vectors, from Intel's multi-buffer crypto library. It is three times as fast as
// OpenSSL 3.0, which does not use them. Any thread may call it, and no key stays behind.
namespace pssp::crypto::wide_gcm {

using Nonce = std::array<char, 12>;
using Tag = std::array<uint8_t, 16>;

// False without the instructions, or the very release of the library that the build had. The rest must then
// not be called.
bool is_available();

Tag seal(const Key& key, const Nonce& nonce, std::string_view associated, std::string_view plaintext,
         char* ciphertext);
// On false, what was written must be thrown away.
bool open(const Key& key, const Nonce& nonce, std::string_view associated, std::string_view ciphertext,
          std::string_view tag, char* plaintext);

}  // namespace pssp::crypto::wide_gcm
