#include "common/base/text.h"
#include "unit/broker/control/rig.h"

namespace pssp::control {
namespace {

using namespace std::chrono_literals;

struct ManagementRig : Rig {
  // Returns the request's ID.
  uint64_t ask(std::string_view op, json::Object members = {}) {
    service.send(wire::FrameType::request, members.set("id", ++last_id).set("op", op));
    return last_id;
  }
  uint64_t ask_to_provision() {
    return ask("provisionPrincipal", json::parse_object(R"({"clientId": "device", "username": "user",
        "kind": "device", "publishTopics": [], "subscribeTopics": []})"));
  }
  messages::Ticket expect_ticket() { return expect_request<messages::Manage>().ticket; }
  json::Object expect_response() { return service.expect(wire::FrameType::response); }
  // For an operation that the control thread answers itself, once its audit entry is stored.
  json::Object call(std::string_view op, const json::Object& members = {}) {
    ask(op, members);
    reply(messages::Done{expect_ticket()});
    return expect_response().object("result");
  }
  messages::SessionId add_session(const std::string& client_id = "device") {
    Caller caller(*this, Port::plaintext);
    return log_in(*this, caller, client_id)->terms.session;
  }

  Caller service{*this, Port::management};
  uint64_t last_id = 0;
};

TEST_CASE_FIXTURE(ManagementRig, "answers keep the order of the requests, except behind a waiting claim") {
  const uint64_t claim = ask("claimWakes", {{"brokerId", "b"}});
  const uint64_t first = ask("listAudit");
  const uint64_t second = ask("listPrincipals");
  const std::array tickets{expect_ticket(), expect_ticket(), expect_ticket()};
  reply(messages::Done{tickets[2]});
  CHECK(service.has_heard_nothing());
  reply(messages::Done{tickets[1]});
  CHECK(expect_response().integer("id") == first);
  CHECK(expect_response().integer("id") == second);
  reply(messages::Done{tickets[0]});
  CHECK(expect_response().integer("id") == claim);
}

TEST_CASE_FIXTURE(ManagementRig,
                  "a request that times out is answered once, and its late cut is still made") {
  const messages::SessionId session = add_session();
  ask("deletePrincipal", {{"clientId", "device"}});
  const messages::Ticket ticket = expect_ticket();
  pass(14s);
  CHECK(service.has_heard_nothing());
  pass(1s);
  const json::Object error = expect_response().object("error");
  CHECK(error.string("code") == "request_timeout");
  CHECK(error.string("message").find("its outcome is unknown") != std::string::npos);

  reply(messages::Done{ticket, json::Object(), {{session}, wire::make_error("credentials_changed", "x")}});
  report(messages::CutConfirmed{expect_order<messages::CutSessions>().ticket});
  CHECK(service.has_heard_nothing());
}

TEST_CASE_FIXTURE(ManagementRig, "a request that times out before it starts never starts") {
  ask_to_provision();
  pass(15s);
  CHECK(expect_response().object("error").string("message").find("had not been started") !=
        std::string::npos);
  CHECK(do_hashes() == 1);
  CHECK_FALSE(has_request());
}

TEST_CASE_FIXTURE(ManagementRig, "a pause of the process does not time a request out") {
  ask("listAudit");
  const messages::Ticket ticket = expect_ticket();
  pause(60s);
  CHECK(service.has_heard_nothing());
  reply(messages::Done{ticket});
  CHECK(expect_response().has("result"));
}

TEST_CASE_FIXTURE(ManagementRig, "a service that vanishes withdraws the requests that have not started") {
  ask("listAudit");
  const messages::Ticket started = expect_ticket();
  ask_to_provision();
  ask("deletePrincipal", {{"clientId", "device"}});
  settle();
  service.vanish();
  CHECK(do_hashes() == 1);
  reply(messages::Done{started});
  CHECK_FALSE(has_request());
}

TEST_CASE_FIXTURE(ManagementRig, "a service that only closes its sending side still gets its answers") {
  ask("listAudit");
  service.hang_up();
  const messages::Ticket ticket = expect_ticket();
  CHECK(service.has_heard_nothing());
  reply(messages::Done{ticket});
  CHECK(expect_response().has("result"));
  service.expect_closed();
}

TEST_CASE_FIXTURE(ManagementRig, "closing a connection is audited even if the service has gone") {
  ask("closeConnection", {{"connectionId", concat(add_session())}});
  const messages::Ticket cut = expect_order<messages::CutSessions>().ticket;
  service.vanish();
  report(messages::CutConfirmed{cut});
  const auto request = expect_request<messages::Manage>();
  CHECK(std::get<messages::Audit>(request.action).detail == "clientId device");
  reply(messages::Done{request.ticket});
  CHECK_FALSE(has_request());
}

TEST_CASE_FIXTURE(ManagementRig, "a stop ends a service's session, and its late answer goes nowhere") {
  ask("listAudit");
  const messages::Ticket ticket = expect_ticket();
  send_stop_signal();
  reply(messages::Done{ticket});
  CHECK(service.expect_error() == "shutting_down");
  service.expect_closed();
}

TEST_CASE_FIXTURE(ManagementRig,
                  "one principal's connections are listed in pages, without those that ended") {
  std::vector<std::string> own;
  for (int count = 0; count < 4; ++count) {
    own.push_back(concat(add_session("b")));
    add_session(count % 2 == 0 ? "a" : "bb");
  }
  report(messages::SessionClosed{parse_unsigned(own[1]).value(), messages::reason::kDisconnect});
  const auto ids_in = [](const json::Object& page) {
    std::vector<std::string> ids;
    for (const json::Value& item : page.array("items"))
      ids.push_back(item.if_object()->string("connectionId"));
    return ids;
  };
  const json::Object first = call("listConnections", {{"clientId", "b"}, {"limit", 2}});
  CHECK(ids_in(first) == std::vector{own[0], own[2]});
  const json::Object last =
      call("listConnections", {{"clientId", "b"}, {"limit", 1}, {"after", first.string("next")}});
  CHECK(ids_in(last) == std::vector{own[3]});
  CHECK_FALSE(last.has("next"));
}

TEST_CASE_FIXTURE(ManagementRig, "stats names the busiest and the throttled publishers, with their rates") {
  const messages::PublisherStats loud{"loud", 100, 5000, true};
  report(messages::CoreStats{.interval_microseconds = 500'000,
                             .busiest = {{"free", 400, 800, false}, loud},
                             .throttled = {loud, {"small", 1, 10, true}}});
  const json::Object stats = call("stats");
  CHECK(stats.array("busiest").size() == 3);
  CHECK(stats.array("busiest").front().if_object()->string("clientId") == "free");
  CHECK(json::Value(stats.array("throttled")).dump() ==
        R"([{"clientId":"loud","messagesPerSecond":200,"bytesPerSecond":10000,"throttled":true},)"
        R"({"clientId":"small","messagesPerSecond":2,"bytesPerSecond":20,"throttled":true}])");
}

}  // namespace
}  // namespace pssp::control
