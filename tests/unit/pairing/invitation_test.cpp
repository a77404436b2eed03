#include "common/base/text.h"
#include "devices.h"

namespace pssp::pairing {
namespace {

const std::string kSourceHex = "79be667ef9dcbbac55a06295ce870b07029bfcdb2dce28d959f2815b16f81798";
const std::string kSecretHex(64, 'a');

std::string uri_with(std::string_view rest, std::string_view key = kSourceHex,
                     std::string_view secret = kSecretHex) {
  return concat("nostrpair://", key, "?secret=", secret, rest);
}

TEST_CASE("a URI may repeat relays, leave out v and add parameters") {
  const Invitation read =
      Invitation::parse(uri_with("&x&relay=wss%3a%2F%2Fa.example%2Fp+q?r=1&y=2&relay=ws://[::1]:81"));
  CHECK(hex(read.source) == kSourceHex);
  CHECK(to_hex(read.session_secret.view()) == kSecretHex);
  REQUIRE(read.relays.size() == 2);
  CHECK(read.relays[0].tls);
  CHECK(read.relays[0].address == Address{"a.example", 443});
  CHECK(read.relays[0].target == "/p+q?r=1");
  CHECK(read.relays[1].address == Address{"::1", 81});
  CHECK(read.relays[1].target == "/");
  CHECK(Invitation::parse(read.to_uri().view()).relays[0].text == "wss://a.example/p+q?r=1");
}

TEST_CASE("a malformed URI is refused with its cause, and without its secret") {
  const std::string relay = "&relay=ws://a";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "must start with"},
      {"https://" + kSourceHex, "must start with"},
      {"nostrpair://" + kSourceHex, "no query"},
      {uri_with(relay + "&x=" + std::string(2048, 'x')), "longer than 2048"},
      {uri_with(relay, kSourceHex.substr(1)), "key must be 64"},
      {uri_with(relay, std::string(64, 'A')), "key must be 64"},
      {uri_with(relay, std::string(64, 'f')), "not a point"},
      {uri_with(relay, kSourceHex, kSecretHex + "aa"), "secret of 64"},
      {uri_with(relay, kSourceHex, std::string(64, '0')), "all zeros"},
      {uri_with(""), "no relay"},
      {uri_with(relay + "&relay=http://a"), "not a ws://"},
      {uri_with("&relay=ws://"), "not a ws://"},
      {uri_with("&relay=ws://a:0"), "not a ws://"},
      {uri_with("&relay=ws://a:65536"), "not a ws://"},
      {uri_with("&relay=ws://user:word@a"), "not a ws://"},
      {uri_with("&relay=ws://a/%0D%0AHeader:1"), "not a ws://"},
      {uri_with("&relay=secret=" + kSecretHex), "not a ws://"},
      {uri_with("&relay=ws://a/%4"), "percent escape"},
      {uri_with("&relay=ws://a/%"), "percent escape"},
      {uri_with(relay + "&v=2"), "update"},
      {uri_with(relay + "&v=one&v=1"), "update"},
  };
  for (const auto& test : cases) {
    std::string message;
    try {
      Invitation::parse(test.first);
    } catch (const Failure& failure) {
      message = failure.what();
    }
    INFO(test.first, " gave: ", message);
    CHECK(message.find(test.second) != std::string::npos);
    CHECK(message.find("aaaaaaaa") == std::string::npos);
  }
}

TEST_CASE("a URI that no target would read is not made") {
  const RelayUrl relay = RelayUrl::parse("ws://a" + std::string(700, '/'));
  CHECK_THROWS_AS(Devices().source.invitation({relay}).to_uri(), Failure);
}

}  // namespace
}  // namespace pssp::pairing
