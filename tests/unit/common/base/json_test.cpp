#include "common/base/json.h"

#include <doctest/doctest.h>

#include <ostream>

namespace pssp::json {

TEST_CASE("JSON survives a round trip") {
  const std::string text = R"({"a":[1,-2,0.5,true,null],"b":{"c":"x\n\"\u0001é"}})";
  CHECK(parse(text).dump() == text);
  CHECK(Value("\xff").dump() == R"("\ufffd")");
}

TEST_CASE("JSON outside the protocol's rules is refused") {
  for (const char* bad : {"", "[]", "{} {}", R"({"a":1,"\u0061":2})", R"({"a":9007199254740992})"}) {
    CHECK_THROWS_AS(parse_object(bad), Error);
  }
  CHECK(parse_object(R"({"a":9007199254740991})").integer("a") == kMaxInteger);
  CHECK(parse(std::string(16, '[') + std::string(16, ']')).if_array() != nullptr);
  CHECK_THROWS_AS(parse(std::string(17, '[') + std::string(17, ']')), Error);
}

TEST_CASE("readers name the member") {
  const Object object = parse_object(R"({"n":-1,"s":"x"})");
  CHECK_THROWS_WITH(object.integer("n", 0, 5), R"(member "n" must be from 0 to 5)");
  CHECK_THROWS_WITH(object.boolean("s"), R"(member "s" must be true or false)");
  CHECK_THROWS_WITH(object.string("t"), R"(member "t" is missing)");
  CHECK_THROWS_WITH(object.allow_only({"n"}), R"(member "s" is unknown)");
}

}  // namespace pssp::json
