#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pairing/protocol/keys.h"
#include "pairing/protocol/secret_text.h"

// NIP-44 version 2: padding, ChaCha20 and HMAC-SHA256, through OpenSSL.
namespace pssp::pairing::nip44 {

inline constexpr size_t kMaxPlaintextBytes = 65535;

Key conversation_key(const Key& shared_x);

// The cipher's key (32 bytes), its nonce (12) and the MAC's key (32).
SecretText message_keys(const Key& conversation_key, std::string_view nonce);

size_t padded_bytes(size_t plaintext_bytes);
// The length of what encrypt() returns.
size_t content_bytes(size_t plaintext_bytes);

// Throws a Failure unless there are 1 to kMaxPlaintextBytes. Only tests pass the nonce.
std::string encrypt(const Key& conversation_key, std::string_view plaintext, const Key& nonce = random_key());
std::optional<SecretText> decrypt(const Key& conversation_key, std::string_view content);

// All that can be checked without the key: base64, length and version.
bool is_well_formed(std::string_view content);

}  // namespace pssp::pairing::nip44
