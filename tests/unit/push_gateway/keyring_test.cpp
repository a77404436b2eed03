#include "push_gateway/keyring.h"

#include <doctest/doctest.h>

#include "common/base/failure.h"
#include "push_gateway/sealed.h"
#include "unit/support/files.h"

namespace pssp::push_gateway {

TEST_CASE("an envelope opens only whole, and for its purpose") {
  const Keyring keys = Keyring::parse(Keyring::generate_line("k1"), "keys");
  const std::string envelope = keys.seal("purpose", "secret");
  CHECK(envelope.starts_with("k1."));
  CHECK(envelope != keys.seal("purpose", "secret"));
  CHECK(keys.open("purpose", envelope).value() == "secret");
  CHECK_FALSE(keys.open("other", envelope));
  for (size_t at = 0; at + 1 < envelope.size(); ++at) {
    std::string altered = envelope;
    altered[at] = altered[at] == 'A' ? 'B' : 'A';
    CHECK_FALSE(keys.open("purpose", altered));
    CHECK_FALSE(keys.open("purpose", envelope.substr(0, at)));
  }
}

TEST_CASE("after a rotation the new key seals and the old one still opens") {
  const std::string old_line = Keyring::generate_line("old");
  const Keyring before = Keyring::parse(old_line, "keys");
  const Keyring after = Keyring::parse(Keyring::generate_line("new") + old_line, "keys");
  CHECK(after.open("p", before.seal("p", "x")).value() == "x");
  CHECK(before.lacks_key_of(after.seal("p", "x")));
  CHECK_FALSE(before.lacks_key_of("no envelope"));
  CHECK(after.overlaps(before));
  CHECK_FALSE(before.overlaps(Keyring::parse(Keyring::generate_line("other"), "keys")));
}

TEST_CASE("a keyring file may come from any editor") {
  const std::string key(43, 'Q');
  const Keyring keys = Keyring::parse("# newest first\r\n\r\n  a : " + key + "= \r\n# end", "keys");
  CHECK(keys.sealing_id() == "a");
  CHECK(Keyring::parse("a:" + key, "keys").open("p", keys.seal("p", "x")));
}

TEST_CASE("a bad keyring is refused by line, and no key is shown") {
  const std::string key(43, 'Q');
  const char* expected = "keys:2: expected ID:KEY, as `pssp-push-gateway keygen ID` prints it";
  for (const std::string& line : {key, ":" + key, "a.b:" + key, "a:" + key + "QQ"}) {
    CHECK_THROWS_WITH_AS(Keyring::parse("\n" + line, "keys"), expected, Failure);
  }
  CHECK_THROWS_WITH(Keyring::parse("a:" + key + "\nb:" + key, "keys"),
                    "keys:2: repeats an earlier ID or key");
  CHECK_THROWS_WITH(Keyring::parse("# none\n", "keys"), doctest::Contains("holds no key"));
}

TEST_CASE("a sealed token is bound to its installation, and is no capability") {
  const Keyring keys = Keyring::parse(Keyring::generate_line("k"), "keys");
  const std::string envelope = seal_token(keys, "one", "token");
  CHECK(open_token(keys, "one", envelope).value() == "token");
  CHECK_FALSE(open_token(keys, "two", envelope));
  CHECK_FALSE(open_capability(keys, envelope));
}

}  // namespace pssp::push_gateway
