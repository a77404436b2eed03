#include "push_gateway/cbor_document.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "common/base/text.h"

namespace pssp::push_gateway {

TEST_CASE("CBOR that is huge, deep or indefinite is refused before libcbor allocates for it") {
  const std::string deep = std::string(10'000, '\x81') + '\x01';
  for (const std::string& hex :
       {to_hex(deep), std::string("9a7fffffff01"), std::string("bb00ffffffffffffff0101"),
        std::string("5bffffffffffffffff00"), std::string("9f01ff"), std::string("5f4100ff"),
        std::string("c101"), std::string("8201"), std::string()}) {
    const std::string document = from_hex(hex).value();
    std::string_view bytes = document;
    INFO(hex.substr(0, 24));
    CHECK_FALSE(CborDocument::take(bytes).root().exists());
  }
}

TEST_CASE("a CBOR key that is repeated reads as missing") {
  const std::string document =
      from_hex("a3616101616102206178ff").value();  // {"a": 1, "a": 2, -1: "x"}, and more
  std::string_view bytes = document;
  const auto parsed = CborDocument::take(bytes);
  CHECK_FALSE(parsed.root()["a"].exists());
  CHECK(parsed.root()[-1].text().value() == "x");
  CHECK(bytes == "\xff");
}

}  // namespace pssp::push_gateway
