#include "common/crypto/keys.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "common/base/file.h"
#include "unit/support/files.h"

namespace pssp::crypto {
namespace {

TEST_CASE("empty inputs give the published digests") {
  CHECK(to_hex(as_view(sha256({}))) == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(to_hex(as_view(hmac_sha256({}, {}))) ==
        "b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad");
  // RFC 5869, test case 3.
  CHECK(to_hex(hkdf_sha256(std::string(22, '\x0b'), {}, {}, 16)) == "8da4e775a563c18f715f802a063c5a31");
}

TEST_CASE("comparison covers size and content") {
  CHECK(constant_time_equal("abc", "abc"));
  CHECK(!constant_time_equal("abc", "abd"));
  CHECK(!constant_time_equal("abc", "ab"));
}

TEST_CASE("a key file may be base64url, padded or not, or PEM") {
  const test::TemporaryDirectory directory;
  const std::string path = directory.file("key");
  const Key key = random_key();
  for (const std::string& text :
       {key_to_text(key), key_to_text(key) + "= \r\n", private_key_to_pem(KeyType::ed25519, key)}) {
    write_private_file(path, text, IfExists::replace);
    CHECK(read_private_key_file(KeyType::ed25519, path) == key);
  }
  CHECK_THROWS_WITH(read_private_key_file(KeyType::x25519, path), doctest::Contains("X25519 is needed"));
  CHECK_THROWS_WITH(parse_private_key(KeyType::x25519, "c2hvcnQ", "it"), doctest::Contains("43 characters"));
  CHECK_THROWS_WITH(parse_private_key(KeyType::x25519, "-----BEGIN X", "it"), doctest::Contains("is PEM"));
}

}  // namespace
}  // namespace pssp::crypto
