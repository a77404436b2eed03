#include "common/wire/topic.h"

#include <doctest/doctest.h>

#include <ostream>
#include <string>

namespace pssp::wire {

TEST_CASE("valid topics and filters") {
  for (const char* good : {"a", "/", "/a//b/", "$dead/g", "设备/1"}) CHECK(is_valid_topic(good));
  for (const char* bad : {"", "a/+", "#", "a\n", "a\x7f", "\xc2\x85", "\xff"})
    CHECK_FALSE(is_valid_topic(bad));
  for (const char* good : {"#", "+", "+/+/#", "/#", "a"}) CHECK(is_valid_filter(good));
  for (const char* bad : {"", "a+", "#/a", "a/#b", "++"}) CHECK_FALSE(is_valid_filter(bad));
  CHECK(is_valid_topic(std::string(512, 'a')));
  CHECK_FALSE(is_valid_topic(std::string(513, 'a')));
  CHECK(is_valid_topic(std::string(31, '/')));
  CHECK_FALSE(is_valid_topic(std::string(32, '/')));
}

TEST_CASE("matching follows MQTT") {
  CHECK(matches("a/#", "a"));
  CHECK(matches("a/#", "a/b/c"));
  CHECK(matches("a/+", "a/"));
  CHECK(matches("+/+", "/a"));
  CHECK(matches("a/+/#", "a/b"));
  CHECK(matches("$dead/#", "$dead/g"));
  CHECK_FALSE(matches("a/#", "ab"));
  CHECK_FALSE(matches("a/+", "a"));
  CHECK_FALSE(matches("+", "/a"));
  CHECK_FALSE(matches("a", "a/"));
  CHECK_FALSE(matches("#", "$dead/g"));
  CHECK_FALSE(matches("+/g", "$dead/g"));
}

TEST_CASE("a filter covers only what is no wider") {
  CHECK(covers("a/#", "a/+/#"));
  CHECK(covers("+/+", "a/+"));
  CHECK(covers("+/#", "#"));
  CHECK_FALSE(covers("a/+", "a/#"));
  CHECK_FALSE(covers("a/+/#", "a/#"));
  CHECK_FALSE(covers("a/b", "a/+"));
  CHECK_FALSE(covers("#", "$presence/#"));
}

}  // namespace pssp::wire
