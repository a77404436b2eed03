#include "broker/control/management/operations.h"

#include <doctest/doctest.h>

#include "broker/control/management/allow_list.h"
#include "common/base/glob.h"
#include "common/base/text.h"

namespace pssp::management {
namespace {

config::Service web_service() {
  return {.service_id = "web",
          .permissions = {"principal.provision", "principal.delete"},
          .principal_kinds = {auth::Kind::device},
          .client_id_patterns = {"ox-device-*"},
          .username_patterns = {"device-*"},
          .allows_broadcast = true,
          .publish_topic_patterns = {"/api/devices/*/heartbeat"},
          .subscribe_topic_patterns = {"/api/devices/*/commands"}};
}

// A request that web_service() may make, with `changes` laid over it.
json::Object provision(std::string_view changes = "{}") {
  json::Object request = json::parse_object(R"({"id": 1, "op": "provisionPrincipal", "kind": "device",
      "clientId": "ox-device-1", "username": "device-1", "publishTopics": ["/api/devices/1/heartbeat"],
      "subscribeTopics": ["/api/devices/1/commands"]})");
  const json::Object changed = json::parse_object(changes);
  for (const json::Object::Member& member : changed.members()) request.set(member.first, member.second);
  return request;
}

std::string with_grant(std::string_view members) {
  return concat(R"({"deliveryGrants": [{"filter": "/api/devices/1/commands", )", members, "}]}");
}

// Its code is empty if the request is accepted.
wire::Error refusal(const config::Service& service, const json::Object& request) {
  const Decision decision = decide(service, request);
  const auto* error = std::get_if<wire::Error>(&decision.action);
  return error != nullptr ? *error : wire::Error{};
}

}  // namespace

TEST_CASE("only a star is special in a glob") {
  CHECK(glob_matches("ox-*", "ox-"));
  CHECK(glob_matches("*a*b", ".aab"));
  CHECK(glob_matches("a.b", "a.b"));
  CHECK_FALSE(glob_matches("ox-*", "OX-1"));
  CHECK_FALSE(glob_matches("ox", "ox-1"));
  CHECK_FALSE(glob_matches("o?", "ox"));
  CHECK_FALSE(glob_matches("[a-z]", "a"));
  CHECK_FALSE(glob_matches("*a*a*a*a*a*a*a*a*a*a*a*a*b", std::string(128, 'a')));
}

TEST_CASE("a star in a topic pattern stands for one concrete level") {
  CHECK(is_within_topic_pattern("/d/*/x", "/d/7/x"));
  CHECK(is_within_topic_pattern("/d/+/x", "/d/+/x"));
  CHECK(is_within_topic_pattern("$dead/*", "$dead/g"));
  for (const char* filter :
       {"/d/+/x", "/d//x", "/d/*/x", "/d/a*/x", "/d/$a/x", "/d/#", "/d/7", "/d/7/x/", "d/7/x"}) {
    CAPTURE(filter);
    CHECK_FALSE(is_within_topic_pattern("/d/*/x", filter));
  }
  CHECK_FALSE(is_within_topic_pattern("/d/+/x", "/d/7/x"));
  CHECK_FALSE(is_within_topic_pattern("d/#", "d/#"));
}

TEST_CASE("without deliveryGrants each distinct subscribe filter gets a broadcast grant") {
  const Decision decision = decide(
      web_service(), provision(R"({"subscribeTopics": ["/api/devices/1/commands", "/api/devices/1/commands"],
                                   "keepPassword": true, "ifExists": "fail"})"));
  const auto& accepted = *decision.accepted<messages::Provision>();
  CHECK(accepted.spec.grants == std::vector<auth::Grant>{{"/api/devices/1/commands", ""}});
  CHECK(accepted.keep_password);
  CHECK(accepted.fail_if_exists);
  CHECK(decision.target == "ox-device-1");

  const Decision none = decide(web_service(), provision(R"({"deliveryGrants": []})"));
  CHECK(none.accepted<messages::Provision>()->spec.grants.empty());
}

TEST_CASE("what is outside the entry is refused by the name of its member") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"kind": "worker"})", "kind"},
      {R"({"clientId": "admin"})", "clientId"},
      {R"({"username": "admin"})", "username"},
      {R"({"publishTopics": ["/api/devices/1/heartbeat", "/api/devices/1/commands"]})", "publishTopics"},
      {R"({"subscribeTopics": ["/api/devices/+/commands"]})", "subscribeTopics"},
      {with_grant(R"("mode": "shared", "shareGroup": "g")"), "deliveryGrants mode"},
  };
  for (const auto& [changes, member] : cases) {
    const wire::Error error = refusal(web_service(), provision(changes));
    CHECK(error.code == "management_not_authorized");
    CHECK_MESSAGE(error.message.starts_with(member), error.message);
  }
}

TEST_CASE("the refusal of a filter with # names the command that can give it") {
  const auto names_command = [](std::string_view changes) {
    return refusal(web_service(), provision(changes)).message.find("principal add") != std::string::npos;
  };
  CHECK(names_command(R"({"publishTopics": ["/api/devices/1/#"]})"));
  CHECK_FALSE(names_command(R"({"publishTopics": ["/api/devices/1/other"]})"));
}

TEST_CASE("a service that may only share is held to its groups, and gets no implied broadcast grant") {
  config::Service service = web_service();
  service.allows_broadcast = false;
  service.allows_shared = true;
  service.allowed_share_groups = {"g"};
  CHECK(refusal(service, provision(with_grant(R"("mode": "shared", "shareGroup": "g")"))).code.empty());
  CHECK(refusal(service, provision(with_grant(R"("mode": "shared", "shareGroup": "h")"))).code ==
        "management_not_authorized");
  CHECK(refusal(service, provision()).code == "management_not_authorized");
}

TEST_CASE("a grant's filter must be within a pattern itself") {
  config::Service service = web_service();
  service.subscribe_topic_patterns = {"/api/devices/+/commands"};
  json::Object request = provision(with_grant(R"("mode": "broadcast")"));
  request.set("subscribeTopics", service.subscribe_topic_patterns);
  CHECK(refusal(service, request).message.starts_with("deliveryGrants entry"));
  service.subscribe_topic_patterns.emplace_back("/api/devices/*/commands");
  CHECK(refusal(service, request).code.empty());
}

TEST_CASE("{id} is what the star matched in the first client ID pattern that fits") {
  config::Service service = web_service();
  service.client_id_patterns = {"ox-device-*-eu", "ox-device-*"};
  service.publish_topic_patterns = {"/api/devices/{id}/heartbeat"};
  CHECK(refusal(service, provision()).code.empty());
  CHECK(refusal(service, provision(R"({"clientId": "ox-device-1-eu"})")).code.empty());
  CHECK(refusal(service, provision(R"({"clientId": "ox-device-11"})")).message.starts_with("publishTopics"));
}

TEST_CASE("an erasure may be narrower than a pattern, but never wider") {
  config::Service service = web_service();
  service.publish_topic_patterns = {"own/{id}/{id}", "+/all", "one/*"};
  for (const char* filter : {"own/7/7", "+/all", "a/all", "one/a", "/api/devices/1/commands"})
    CHECK_MESSAGE(!check_erasable(service, filter), std::string(filter));
  for (const char* filter : {"own/7/8", "own/+/+", "$dead/all", "one/+", "one/#", "#", "one"})
    CHECK_MESSAGE(check_erasable(service, filter), std::string(filter));
  CHECK_FALSE(check_erasable_for(service, "ox-device-7", "own/7/7"));
  CHECK(check_erasable_for(service, "ox-device-7", "own/8/8"));
}

TEST_CASE("an administrator is never within an entry, whether requested or stored") {
  config::Service service = web_service();
  service.principal_kinds.push_back(auth::Kind::administrator);
  CHECK(refusal(service, provision(R"({"kind": "administrator"})")).code == "management_not_authorized");
  CHECK(check_stored(service, {.username = "device-1", .kind = auth::Kind::administrator}));
  CHECK(check_stored(service, {.username = "device-1", .kind = auth::Kind::worker}));
  CHECK(check_stored(service, {.username = "other", .kind = auth::Kind::device}));
  CHECK_FALSE(check_stored(service, {.username = "device-1", .kind = auth::Kind::device}));
}

TEST_CASE("errors of shape come before errors of permission") {
  const config::Service powerless;
  for (const std::string& changes : std::vector<std::string>{
           R"({"deliveryGrant": []})", R"({"kind": "robot"})", R"({"clientId": "a b"})", R"({"op": 7})",
           R"({"keepPassword": "yes"})", R"({"ifExists": "merge"})", R"({"deliveryGrants": ["x"]})",
           R"({"deliveryGrants": [{"filter": "uncovered", "mode": "broadcast"}]})",
           with_grant(R"("mode": "shared")"), with_grant(R"("mode": "broadcast", "shareGroup": "g")"),
           with_grant(R"("mode": "broadcast", "group": "g")")}) {
    CHECK_MESSAGE(refusal(powerless, provision(changes)).code == "invalid_request", changes);
  }
  for (const char* request :
       {R"({"op": "listAudit", "limit": 0})", R"({"op": "listCursors", "limit": 1001})",
        R"({"op": "listConnections", "after": "x"})", R"({"op": "closeConnection", "connectionId": 1})",
        R"({"op": "moveCursor", "cursorId": 1, "to": "resume"})", R"({"op": "moveCursor", "cursorId": 1})",
        R"({"op": "trace", "topic": "a", "sequence": 0})", R"({"op": "stats", "limit": 1})"}) {
    CHECK_MESSAGE(refusal(powerless, json::parse_object(request)).code == "invalid_request", request);
  }
  CHECK(refusal(powerless, provision(R"({"publishTopics": ["a/#/b"]})")).code == "invalid_filter");
  CHECK(refusal(powerless, provision(R"({"op": "reboot"})")).code == "unknown_operation");
}

TEST_CASE("each operation needs its own permission and no other") {
  const std::vector<std::pair<std::string, std::string>> requests = {
      {provision().dump(), "principal.provision"},
      {R"({"op": "deletePrincipal", "clientId": "ox-device-1"})", "principal.delete"},
      {R"({"op": "listPrincipals"})", "broker.inspect"},
      {R"({"op": "listConnections"})", "broker.inspect"},
      {R"({"op": "listCursors"})", "broker.inspect"},
      {R"({"op": "listAudit"})", "broker.inspect"},
      {R"({"op": "trace", "topic": "a", "sequence": 1})", "broker.inspect"},
      {R"({"op": "stats"})", "broker.inspect"},
      {R"({"op": "backupStatus"})", "broker.inspect"},
      {R"({"op": "closeConnection", "connectionId": "1"})", "broker.operate"},
      {R"({"op": "moveCursor", "cursorId": 1, "to": "latest"})", "broker.operate"},
      {R"({"op": "deleteCursor", "cursorId": 1})", "broker.operate"},
      {R"({"op": "startBackup"})", "broker.operate"},
      {R"({"op": "claimWakes", "brokerId": "b"})", "push.deliver"},
      {R"({"op": "revalidateWakes", "claimId": "c", "wakeIds": []})", "push.deliver"},
      {R"({"op": "finishWakes", "claimId": "c", "results": []})", "push.deliver"},
  };
  config::Service service = web_service();
  for (const auto& [request, needed] : requests) {
    for (const char* held :
         {"principal.provision", "principal.delete", "broker.inspect", "broker.operate", "push.deliver"}) {
      service.permissions = {held};
      const std::string expected = needed == held ? "" : "management_not_authorized";
      CHECK_MESSAGE(refusal(service, json::parse_object(request)).code == expected, request);
    }
  }
}

TEST_CASE("what a refused request puts in the audit trail is short and printable") {
  const std::string hostile = "a\n\x1b" + std::string(5000, 'x');
  const Decision bad_target = decide(web_service(), {{"op", "deletePrincipal"}, {"clientId", hostile}});
  const Decision bad_operation = decide(web_service(), {{"op", hostile}});
  for (const std::string& text : {bad_target.target, bad_operation.operation}) {
    CHECK(text.starts_with('a'));
    CHECK(text.size() < 200);
    CHECK_FALSE(has_control_character(text));
  }
}

}  // namespace pssp::management
