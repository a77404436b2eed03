#include "broker/auth/principal.h"

#include <doctest/doctest.h>

namespace pssp::auth {
namespace {

using Filters = std::vector<std::string>;

TEST_CASE("a subscription has the notBefore of its exact grant, or else the earliest that covers it") {
  const PrincipalSpec spec{.subscribe_filters = {"#"},
                           .grants = {{"a/+/+", "", true, 30},
                                      {"a/+/x", "", true, 20},
                                      {"a/1/x", "", false, 40},
                                      {"a/#", "", false, 5},
                                      {"b", "g", false, 50}}};
  CHECK(spec.not_before_unix_ms("a/1/x") == 40);
  CHECK(spec.not_before_unix_ms("a/2/x") == 20);
  CHECK(spec.not_before_unix_ms("a/2/y") == 30);
  CHECK(spec.not_before_unix_ms("b", "g") == 50);
  CHECK_FALSE(spec.has_broadcast_grant("a/2"));
}

TEST_CASE("narrowing reaches no filter that shares a topic with a group's") {
  const PrincipalSpec spec{.subscribe_filters = {"#"}, .grants = {{"#", "", true}, {"a/+/c/#", "g"}}};
  for (const char* filter : {"a/b/c", "a/b/c/d", "a/#", "+/+/+", "+/b/c/#", "a/+/c/#", "$dead/g"})
    CHECK_MESSAGE(!spec.has_broadcast_grant(filter), std::string(filter));
  for (const char* filter : {"a/b", "a/b/d", "a/+", "b/#", "+/+/d/#", "#"})
    CHECK_MESSAGE(spec.has_broadcast_grant(filter), std::string(filter));
}

TEST_CASE("grants bring and take only the filters that they need") {
  PrincipalSpec spec{.subscribe_filters = {"a/+", "unused"}, .grants = {{"a/+", ""}}};
  spec.change_grants({{"a/1", ""}, {"b", ""}, {"b", "g"}}, {{"unused", ""}});
  CHECK(spec.subscribe_filters == Filters{"a/+", "unused", "b"});
  spec.change_grants({}, {{"a/+", ""}, {"b", ""}});
  CHECK(spec.subscribe_filters == Filters{"unused", "a/+", "b"});
  CHECK(spec.grants == std::vector<Grant>{{"a/1", ""}, {"b", "g"}});
  spec.change_grants({{"a/1", "", true}}, {{"b", "g"}});
  CHECK(spec.subscribe_filters == Filters{"unused", "a/+"});
  CHECK(spec.grants == std::vector<Grant>{{"a/1", "", true}});
}

}  // namespace
}  // namespace pssp::auth
