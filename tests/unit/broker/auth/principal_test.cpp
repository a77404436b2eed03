#include "broker/auth/packed_principal.h"

#include <doctest/doctest.h>

namespace pssp::auth {
namespace {

using Filters = std::vector<std::string>;

TEST_CASE("a subscription has the notBefore of its exact grant, or else the earliest that covers it") {
  const PackedPrincipal packed(Principal{{.subscribe_filters = {"#"},
                                          .grants = {{"a/+/+", "", true, 30},
                                                     {"a/+/x", "", true, 20},
                                                     {"a/1/x", "", false, 40},
                                                     {"a/#", "", false, 5},
                                                     {"b", "g", false, 50}}}});
  CHECK(packed.not_before_unix_ms("a/1/x") == 40);
  CHECK(packed.not_before_unix_ms("a/2/x") == 20);
  CHECK(packed.not_before_unix_ms("a/2/y") == 30);
  CHECK(packed.not_before_unix_ms("b", "g") == 50);
  CHECK_FALSE(packed.has_broadcast_grant("a/2"));
}

TEST_CASE("narrowing reaches no filter that shares a topic with a group's") {
  const PackedPrincipal packed(
      Principal{{.subscribe_filters = {"#"}, .grants = {{"#", "", true}, {"a/+/c/#", "g"}}}});
  for (const char* filter : {"a/b/c", "a/b/c/d", "a/#", "+/+/+", "+/b/c/#", "a/+/c/#", "$dead/g"})
    CHECK_MESSAGE(!packed.has_broadcast_grant(filter), std::string(filter));
  for (const char* filter : {"a/b", "a/b/d", "a/+", "b/#", "+/+/d/#", "#"})
    CHECK_MESSAGE(packed.has_broadcast_grant(filter), std::string(filter));
}

TEST_CASE("every publish filter is tried, from whichever matched last") {
  const PackedPrincipal packed(
      Principal{{.publish_filters = {"a", "long/filter/+", "c/#"}, .subscribe_filters = {"d"}}});
  size_t likely_filter = 0;
  for (const char* topic : {"c/1", "long/filter/1", "a", "a", "long/filter/2", "c", "a"}) {
    CHECK_MESSAGE(packed.may_publish(topic, likely_filter), std::string(topic));
    CHECK_FALSE(packed.may_publish("d", likely_filter));
    CHECK_FALSE(packed.may_subscribe(topic));
  }
  likely_filter = 0;
  CHECK_FALSE(PackedPrincipal(Principal()).may_publish("a", likely_filter));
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
