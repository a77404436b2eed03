#include "common/base/units.h"

#include <doctest/doctest.h>

namespace pssp {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a size is a number and a unit") {
  CHECK(parse_size("10GiB") == 10'737'418'240U);
  CHECK(parse_size(" 10 gib ") == 10'737'418'240U);
  CHECK(parse_size("10GB") == 10'000'000'000U);
  CHECK(parse_size("1.5KiB") == 1536U);
  CHECK(parse_size("64_000 bytes") == 64'000U);
  CHECK(parse_size("0B") == 0U);
  for (const char* text : {"", "10", "GiB", "10G", "10M", "-1kB", "1,5GB", "1.500GB", "1.1KiB", "1..5kB",
                           ".kB", "1e3B", "1GiB1B", "7d", "8388608TiB", "99999999999999999999B"}) {
    CHECK_MESSAGE(!parse_size(text), std::string(text));
  }
}

TEST_CASE("a time is one or more numbers with units") {
  CHECK(parse_duration("7d") == 168h);
  CHECK(parse_duration("7 Days") == 168h);
  CHECK(parse_duration("1h30m") == 90min);
  CHECK(parse_duration("1h 30 min") == 90min);
  CHECK(parse_duration("0.25s") == 250ms);
  CHECK(parse_duration("500ms") == 500ms);
  CHECK(parse_duration("2w") == 336h);
  for (const char* text :
       {"", "60", "h", "1h30", "3M", "1y", "-5s", "1:30", "10GiB", "99999999w", "15000000w15000000w"}) {
    CHECK_MESSAGE(!parse_duration(text), std::string(text));
  }
}

TEST_CASE("what is formatted reads back the same") {
  CHECK(format_exact_size(16 << 20) == "16MiB");
  CHECK(format_exact_duration(168h) == "7d");
  for (const uint64_t number : {0U, 1U, 1000U, 1025U, 90'000'000U}) {
    CHECK(parse_size(format_exact_size(number)) == number);
    CHECK(parse_duration(format_exact_duration(std::chrono::microseconds(number))) ==
          std::chrono::microseconds(number));
  }
}

}  // namespace
}  // namespace pssp
