#include "broker/auth/password.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "common/base/failure.h"

namespace pssp::auth {

TEST_CASE("a generated password has 256 bits and is never the same") {
  const std::string password = generate_password();
  CHECK(from_base64url(password).value().size() == 32);
  CHECK(password != generate_password());
}

TEST_CASE("a hash is a salted Argon2id PHC string that only its password matches") {
  const std::string password("with\0nul", 8);
  const std::string hash = hash_password(password, 64, 3);
  CHECK(hash.starts_with("$argon2id$v=19$m=64,t=3,p=1$"));
  CHECK(hash.find('\0') == std::string::npos);
  CHECK(hash != hash_password(password, 64, 3));
  CHECK(hash_effort(hash) == 192);
  CHECK(verify_password(password, hash) == Verification::match);
  CHECK(verify_password("with", hash) == Verification::mismatch);
  CHECK(verify_password("", hash) == Verification::mismatch);
}

TEST_CASE("a hash from the Argon2 reference tests verifies") {
  const std::string hash =
      "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4";
  CHECK(verify_password("password", hash) == Verification::match);
}

TEST_CASE("nothing matches a malformed hash") {
  for (const std::string hash : {"", "password", "$argon2id$v=19$m=x,t=1,p=1$$"}) {
    CHECK(verify_password(hash, hash) == Verification::mismatch);
    CHECK(hash_effort(hash) == 0);
  }
}

TEST_CASE("costs that Argon2 refuses are a failure") {
  CHECK_THROWS_AS(hash_password("password", 1, 1), Failure);
  CHECK_THROWS_AS(hash_password("password", 64, 0), Failure);
}

}  // namespace pssp::auth
