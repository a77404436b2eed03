#include "broker/control/address_counts.h"

#include <doctest/doctest.h>

namespace pssp::control {
namespace {

TEST_CASE("an IPv6 network counts as one address, and so do both spellings of an IPv4 address") {
  AddressCounts counts;
  const auto take = [&](const char* host) { return counts.take_place(resolve({host, 1}).front(), 1); };
  AddressCounts::Place four = take("192.0.2.1");
  const AddressCounts::Place six = take("2001:db8:0:1::1");
  CHECK((four && six));
  CHECK(!take("::ffff:192.0.2.1"));
  CHECK(!take("2001:db8:0:1:ffff::2"));
  CHECK(take("::ffff:192.0.2.2").get() != nullptr);
  CHECK(take("2001:db8:0:2::1").get() != nullptr);
  four.reset();
  CHECK(take("192.0.2.1").get() != nullptr);
}

}  // namespace
}  // namespace pssp::control
