#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Passwords are stored only as Argon2id PHC strings. Any thread may call these, but hashing takes as long as
// its cost says, so an event loop leaves that to a hash worker.
namespace pssp::auth {

// 256 random bits, as base64url.
std::string generate_password();

// With a fresh salt. Throws a Failure if Argon2 refuses the costs or cannot get the memory.
std::string hash_password(std::string_view password, uint32_t memory_kib, uint32_t passes);

enum class Verification {
  match,
  mismatch,
  unavailable,  // Out of memory, which says nothing about the password.
};

// The costs are those in `hash`. Nothing matches a malformed hash.
Verification verify_password(std::string_view password, const std::string& hash);

// What verifying against `hash` costs, in KiB of memory times passes; 0 if it is malformed.
uint64_t hash_effort(std::string_view hash);

}  // namespace pssp::auth
