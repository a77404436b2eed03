#include <doctest/doctest.h>
#include <openssl/ec.h>
#include <openssl/pem.h>

#include "common/base/encoding.h"
#include "common/crypto/openssl.h"
#include "push_gateway/worker.h"
#include "unit/support/files.h"

namespace pssp::push_gateway {
namespace {

std::string new_key_pem(const char* curve) {
  const crypto::Owned<EVP_PKEY> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", curve));
  const crypto::Owned<BIO> output(BIO_new(BIO_s_mem()));
  REQUIRE(PEM_write_bio_PrivateKey(output.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) == 1);
  char* text = nullptr;
  const long size = BIO_get_mem_data(output.get(), &text);
  return {text, static_cast<size_t>(size)};
}

ApnsSettings provider_settings() {
  return {.team_id = "TEAM123456", .key_id = "KEY1234567", .private_key_pem = new_key_pem("P-256")};
}

Now at_minute(int minute) {
  return {Instant() + std::chrono::minutes(minute), (1'700'000'000 + minute * uint64_t{60}) * 1'000'000};
}

Resolution resolve_reply(const ApnsReply& reply) {
  return resolve(classify(reply), {.token_set_at = 1000}, {});
}

}  // namespace

TEST_CASE("the provider token names the key and the team, and lasts 50 minutes") {
  ProviderToken token(provider_settings());
  const std::string first = token.current(at_minute(0));
  const std::string signed_part = to_base64url(R"({"alg":"ES256","kid":"KEY1234567"})") + '.' +
                                  to_base64url(R"({"iss":"TEAM123456","iat":1700000000})") + '.';
  REQUIRE(first.starts_with(signed_part));
  CHECK(from_base64url(first.substr(signed_part.size()))->size() == 64);
  CHECK(token.current(at_minute(49)) == first);
  CHECK(token.current(at_minute(50)) != first);
}

TEST_CASE("a token that APNs calls expired is replaced, but not twice in 20 minutes") {
  ProviderToken token(provider_settings());
  const std::string first = token.current(at_minute(0));
  CHECK(token.renew(first, at_minute(1)));
  const std::string second = token.current(at_minute(1));
  CHECK(second != first);
  CHECK(token.renew(first, at_minute(2)));  // Another thread's late report.
  CHECK_FALSE(token.renew(second, at_minute(20)));
  CHECK(token.current(at_minute(20)) == second);
  CHECK(token.renew(second, at_minute(21)));
}

TEST_CASE("only a P-256 key is a provider key") {
  CHECK_FALSE(P256PrivateKey::from_pem(new_key_pem("P-384")));
  CHECK_FALSE(P256PrivateKey::from_pem("not PEM"));
}

TEST_CASE("a token is disabled only on Apple's word, given after the token was") {
  CHECK(resolve_reply({410, R"({"reason":"Unregistered","timestamp":1000000})"}).outcome ==
        Outcome::disabled);
  CHECK(resolve_reply({410, R"({"reason":"ExpiredToken"})"}).outcome == Outcome::disabled);
  CHECK(resolve_reply({410, R"({"reason":"Unregistered","timestamp":999999})"}).outcome == Outcome::dead);
  CHECK(resolve_reply({410, "<html>Gone</html>"}).outcome == Outcome::dead);
  CHECK(resolve_reply({400, R"({"reason":"Unregistered"})"}).outcome == Outcome::dead);
}

TEST_CASE("an unknown reason is judged by its status, and never becomes a label") {
  const std::string body = R"({"reason":"Something\"New"})";
  CHECK(classify({400, body}).reason == "Unknown");
  CHECK(classify({400, body}).kind == ApnsClass::permanent_fault);
  CHECK(classify({403, body}).kind == ApnsClass::configuration_fault);
  CHECK(classify({429, body}).kind == ApnsClass::transient);
  CHECK(classify({502, ""}).kind == ApnsClass::server_error);
  CHECK(classify({}).kind == ApnsClass::transient);
}

TEST_CASE("a server error waits 15 minutes unless APNs says how long, up to an hour") {
  CHECK(resolve_reply({500, ""}).retry_after_seconds == 900);
  CHECK(resolve_reply({503, "", 7}).retry_after_seconds == 7);
  CHECK(resolve_reply({429, "", 86400}).retry_after_seconds == 3600);
}

}  // namespace pssp::push_gateway
