#include "broker/auth/password.h"

#include <argon2.h>
#include <openssl/rand.h>

#include "common/base/bytes.h"
#include "common/base/encoding.h"
#include "common/base/failure.h"
#include "common/base/text.h"

namespace pssp::auth {
namespace {

constexpr size_t kPasswordBytes = 32;
constexpr size_t kSaltBytes = 16;
constexpr size_t kDigestBytes = 32;
// With more than one, libargon2 starts threads of its own.
constexpr uint32_t kLanes = 1;

std::string random_secret(size_t bytes) {
  std::string secret(bytes, '\0');
  if (RAND_priv_bytes(as_unsigned(secret.data()), static_cast<int>(bytes)) != 1) {
    throw Failure("the system gave no random bytes");
  }
  return secret;
}

uint64_t cost_parameter(std::string_view hash, std::string_view prefix) {
  const size_t start = hash.find(prefix);
  if (start == std::string_view::npos) return 0;
  hash.remove_prefix(start + prefix.size());
  return parse_unsigned(hash.substr(0, hash.find(','))).value_or(0);
}

}  // namespace

std::string generate_password() {
  return to_base64url(random_secret(kPasswordBytes));
}

std::string hash_password(std::string_view password, uint32_t memory_kib, uint32_t passes) {
  const std::string salt = random_secret(kSaltBytes);
  std::string hash(argon2_encodedlen(passes, memory_kib, kLanes, kSaltBytes, kDigestBytes, Argon2_id), '\0');
  const int status = argon2id_hash_encoded(passes, memory_kib, kLanes, password.data(), password.size(),
                                           salt.data(), salt.size(), kDigestBytes, hash.data(), hash.size());
  if (status != ARGON2_OK) throw Failure(concat("cannot hash a password: ", argon2_error_message(status)));
  hash.resize(hash.find('\0'));
  return hash;
}

Verification verify_password(std::string_view password, const std::string& hash) {
  const int status = argon2id_verify(hash.c_str(), password.data(), password.size());
  if (status == ARGON2_MEMORY_ALLOCATION_ERROR) return Verification::unavailable;
  return status == ARGON2_OK ? Verification::match : Verification::mismatch;
}

uint64_t hash_effort(std::string_view hash) {
  return cost_parameter(hash, "$m=") * cost_parameter(hash, ",t=");
}

}  // namespace pssp::auth
