#include "broker/control/principal_histories.h"

#include <doctest/doctest.h>

#include "common/base/text.h"

namespace pssp::control {
namespace {

using Kind = PrincipalHistories::Kind;

json::Object history_of(const PrincipalHistories& histories, int64_t id) {
  json::Object result;
  histories.describe(id, result);
  return result;
}

TEST_CASE("the principal that has been quiet for longest makes room") {
  PrincipalHistories histories(3);
  for (int64_t id = 2; id <= 100; ++id) {
    histories.note(1, Kind::disconnect, {1, "connection_lost"});
    histories.note(id, Kind::failed_login, {1, "authentication_failed"});
  }
  CHECK(histories.size() == 3);
  CHECK(history_of(histories, 1).has("lastDisconnect"));
  CHECK(history_of(histories, 99).has("lastFailedLogin"));
  CHECK(history_of(histories, 98).members().empty());
}

TEST_CASE("a client's text is kept short and printable") {
  PrincipalHistories histories;
  const std::string hostile = "\x1b[2J\xff" + std::string(5000, 'x');
  histories.note(1, Kind::refusal,
                 {.unix_ms = 1, .reason = "invalid_topic", .detail = hostile, .subject = hostile});
  const json::Object history = history_of(histories, 1);
  CHECK(history.dump().size() < 3 * PrincipalHistories::kMaxTextBytes);
  CHECK_FALSE(has_control_character(history.object("lastRefusal").string("subject")));
}

TEST_CASE("an older refusal that a core reports late does not replace a newer one") {
  PrincipalHistories histories;
  histories.note(1, Kind::refusal, {20, "newer"});
  histories.note(1, Kind::refusal, {10, "older"});
  CHECK(history_of(histories, 1).object("lastRefusal").string("reason") == "newer");
}

}  // namespace
}  // namespace pssp::control
