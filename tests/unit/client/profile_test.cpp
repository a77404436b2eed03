#include "pssp/profile.h"

#include <doctest/doctest.h>

#include "common/base/file.h"
#include "common/crypto/keys.h"
#include "unit/support/files.h"

namespace pssp {
namespace {

Profile sample_profile() {
  return {.address = "[::1]:6688",
          .pins = {crypto::key_to_text(crypto::random_key()), crypto::key_to_text(crypto::random_key())},
          .client_id = "recorder",
          .username = "user",
          .password = "s3cret \"\\/\n\t\x7f é # [x]"};
}

TEST_CASE("a profile is saved privately and comes back the same") {
  const test::TemporaryDirectory directory;
  const Profile saved = sample_profile();
  saved.save(directory.file("p.toml"));
  const Profile loaded = Profile::load(directory.file("p.toml"));
  CHECK(loaded.password == saved.password);
  CHECK(loaded.to_toml() == saved.to_toml());
  CHECK(loaded.pins.size() == 2);
  CHECK(!is_readable_by_others(directory.file("p.toml")));
}

TEST_CASE("a bad profile is refused by name, without its password") {
  const test::TemporaryDirectory directory;
  const std::string path = directory.file("p.toml");
  const std::string good = "address = \"h:1\"\nclient_id = \"c\"\nusername = \"u\"\n";
  const std::string pin = "pins = [\"" + crypto::key_to_text({}) + "\"]\n";
  for (const auto& [rest, named] : std::initializer_list<std::pair<std::string, const char*>>{
           {pin + "password = s3cret", ":5"},
           {pin + "pasword = \"s3cret\"", "password"},
           {"password = \"s3cret\"", "pins"},
           {"password = \"s3cret\"\npins = [\"short\"]", "43 characters"},
           {pin + "password = \"s3cret\"\nsecurity = \"plaintext\"", "only to"},
           {pin + "password = \"s3cret\"\nca_file = \"ca.pem\"", "only to"},
       }) {
    write_private_file(path, good + rest, IfExists::replace);
    std::string message;
    try {
      Profile::load(path);
    } catch (const Error& error) {
      CHECK(error.kind() == Error::Kind::configuration);
      message = error.what();
    }
    CAPTURE(message);
    CHECK(message.starts_with(path));
    CHECK(message.find(named) != std::string::npos);
    CHECK(message.find("s3cret") == std::string::npos);
  }
}

}  // namespace
}  // namespace pssp
