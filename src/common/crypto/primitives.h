#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

// Thin wrappers of OpenSSL. Any thread may call them.
namespace pssp::crypto {

// A public, private or symmetric key. as_view() gives its bytes.
using Key = std::array<uint8_t, 32>;
using Digest = std::array<uint8_t, 32>;

void fill_random(void* bytes, size_t size);
std::string random_bytes(size_t size);
// Also a new X25519 private key or Ed25519 seed.
Key random_key();

// Overwrites a secret in a way that the compiler cannot leave out.
void wipe(void* bytes, size_t size);
void wipe(std::string& secret);
inline void wipe(Key& secret) {
  wipe(secret.data(), secret.size());
}

// The time taken depends on the sizes alone.
bool constant_time_equal(std::string_view left, std::string_view right);

Digest sha256(std::string_view bytes);
// Only for WebSocket's handshake, where it guards nothing.
std::array<uint8_t, 20> sha1(std::string_view bytes);
Digest hmac_sha256(std::string_view key, std::string_view bytes);
// `secret` is not empty, `info` has at most 1,024 bytes and `size` is 1 to 8,160.
std::string hkdf_sha256(std::string_view secret, std::string_view salt, std::string_view info, size_t size);

}  // namespace pssp::crypto
