#include <doctest/doctest.h>

#include "unit/broker/config/fixture.h"

namespace pssp::config {
namespace {

const std::string kRateEntry = "[[rate_limits]]\n";

TEST_CASE("rate limits are read in their order, with a burst of one second unless they say otherwise") {
  const Loaded loaded = Folder().load_text(kMinimal + R"(
    [[rate_limits]]
    client_id_patterns = ["vip-*"]
    [[rate_limits]]
    kinds = ["device"]
    messages_per_second = 0.5
    bytes_per_second = 64_000
    burst_seconds = 10
    [[rate_limits]]
    messages_per_second = 100)");
  const std::vector<RateRule> expected = {{.client_id_patterns = {"vip-*"}},
                                          {.kinds = {auth::Kind::device},
                                           .messages_per_second = 0.5,
                                           .bytes_per_second = 64'000,
                                           .burst = Seconds(10)},
                                          {.messages_per_second = 100, .burst = Seconds(1)}};
  CHECK(loaded.config.rate_limits == expected);
  CHECK(loaded.warnings.empty());
}

TEST_CASE("a bad rate limit is refused by its line and key") {
  const auto check = [](const std::string& key, const std::string& value, const std::string& advice) {
    const std::string message = Folder().refusal(concat(kMinimal, kRateEntry, key, " = ", value));
    CHECK_MESSAGE(message.starts_with(concat("pssp.toml:7: rate_limits.", key, ": ")), message);
    CHECK_MESSAGE(message.find(advice) != std::string::npos, message);
  };
  check("message_per_second", "1", "did you mean messages_per_second?");
  for (const char* rate : {"0", "-1", "nan", "inf"}) check("messages_per_second", rate, "from 0.001 to");
  check("bytes_per_second", "\"1M\"", "a size such as");
  check("bytes_per_second", "0", "from 1 to");
  check("burst_seconds", "0", "from 1 to 86400");
  check("burst_seconds", "5", "needs messages_per_second or bytes_per_second");
  check("kinds", "[\"devices\"]", "\"device\"");
  check("kinds", "[]", "would match no principal");
  check("client_id_patterns", "[]", "would match no principal");
  check("client_id_patterns", "[\"ox-?\"]", "* as the only wildcard");

  std::string many = kMinimal;
  for (int count = 0; count < 257; ++count) many += kRateEntry;
  CHECK(Folder().refusal(many).find("at most 256 entries") != std::string::npos);
  std::string patterns = concat(kMinimal, kRateEntry, "client_id_patterns = [\n");
  for (int count = 0; count < 4097; ++count) patterns += "'a',\n";
  CHECK(Folder().refusal(patterns + ']').find("at most 4096 patterns") != std::string::npos);
}

TEST_CASE("a rate limit that an earlier one hides is warned of") {
  const auto is_hidden = [](const std::string& first, const std::string& second) {
    return !Folder()
                .load_text(concat(kMinimal, kRateEntry, first, '\n', kRateEntry, second))
                .warnings.empty();
  };
  CHECK(is_hidden("", "kinds = ['device']"));
  CHECK(is_hidden("client_id_patterns = ['*']", ""));
  CHECK(is_hidden("client_id_patterns = ['ox-*']", "client_id_patterns = ['ox-vip-*', 'ox-1']"));
  CHECK_FALSE(is_hidden("client_id_patterns = ['ox-vip-*']", "client_id_patterns = ['ox-*']"));
  CHECK_FALSE(is_hidden("kinds = ['device']", "kinds = ['device', 'worker']"));
  CHECK_FALSE(is_hidden("kinds = ['device']", "client_id_patterns = ['ox-*']"));
}

}  // namespace
}  // namespace pssp::config
