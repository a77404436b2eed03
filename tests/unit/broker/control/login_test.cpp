#include <list>

#include "unit/broker/control/rig.h"

namespace pssp::control {
namespace {

using namespace std::chrono_literals;
using Port = Rig::Port;
using AdoptPtr = std::unique_ptr<messages::Adopt>;

// A leak of any of these shows in the next login.
void allow_one_connection(config::Config& config) {
  config.limits.max_connections = 1;
  config.limits.max_pending_logins = 1;
  config.limits.connections_per_address = 1;
}

void check_that_another_can_log_in(Rig& rig) {
  CHECK_FALSE(rig.has_request());
  CHECK_FALSE(rig.has_order());
  Caller next(rig, Port::plaintext);
  CHECK(log_in(rig, next, "next")->terms.principal->client_id == "next");
}

TEST_CASE("a client that leaves at any step of its login leaves nothing behind") {
  Rig rig(allow_one_connection);
  Caller caller(rig, Port::aes_only);
  SUBCASE("before it is greeted") {
    caller.vanish();
  }
  SUBCASE("before CONNECT") {
    caller.exchange_keys();
    caller.vanish();
  }
  SUBCASE("while its principal is looked up") {
    caller.exchange_keys();
    const messages::SessionId session = send_connect(rig, caller);
    caller.hang_up();
    caller.expect_closed();
    find_principal(rig, session);
    CHECK(rig.do_hashes() == 0);
  }
  SUBCASE("while its password is checked") {
    caller.exchange_keys();
    find_principal(rig, send_connect(rig, caller));
    caller.hang_up();
    caller.expect_closed();
    CHECK(rig.do_hashes() == 1);
  }
  SUBCASE("while it is admitted, in which case a core ends the session") {
    caller.exchange_keys();
    find_principal(rig, send_connect(rig, caller));
    const messages::Admit admit = verify_password(rig);
    caller.vanish();
    rig.reply(messages::Admitted{admit.session, std::make_shared<auth::PackedPrincipal>(*admit.verified)});
    CHECK(rig.expect_order<AdoptPtr>()->terms.session == admit.session);
    rig.report(messages::SessionClosed{admit.session, messages::reason::kConnectionLost});
  }
  check_that_another_can_log_in(rig);
}

TEST_CASE("a login that is revoked after its password was checked is told so, and frees its slot") {
  Rig rig(allow_one_connection);
  Caller caller(rig, Port::plaintext);
  find_principal(rig, send_connect(rig, caller));
  rig.reply(
      messages::NotAdmitted{verify_password(rig).session, wire::make_error("credentials_changed", "x")});
  CHECK(caller.expect_error() == "credentials_changed");
  caller.vanish();
  check_that_another_can_log_in(rig);
}

TEST_CASE("a cut that follows an admission at once reaches the core after the session") {
  Rig rig;
  Caller service(rig, Port::management);
  Caller caller(rig, Port::plaintext);
  find_principal(rig, send_connect(rig, caller));
  const messages::Admit admit = verify_password(rig);
  service.send(wire::FrameType::request, {{"id", 1}, {"op", "deletePrincipal"}, {"clientId", "device"}});
  const messages::Ticket ticket = rig.expect_request<messages::Manage>().ticket;

  rig.reply(messages::Admitted{admit.session, std::make_shared<auth::PackedPrincipal>(*admit.verified)});
  rig.reply(messages::Done{
      ticket, json::Object(), {{admit.session}, wire::make_error("credentials_changed", "x")}});
  CHECK(rig.expect_order<AdoptPtr>()->terms.session == admit.session);
  const auto cut = rig.expect_order<messages::CutSessions>();
  CHECK(cut.cut.sessions == std::vector{admit.session});
  CHECK(service.has_heard_nothing());
  rig.report(messages::CutConfirmed{cut.ticket});
  CHECK(service.expect(wire::FrameType::response).has("result"));
}

TEST_CASE("the time that a client takes adds up over the steps of its login") {
  Rig rig;
  Caller caller(rig, Port::aes_only);
  rig.pass(6s);
  caller.exchange_keys();
  rig.pass(3900ms);
  CHECK(caller.has_heard_nothing());
  rig.pass(100ms);
  CHECK(caller.expect_error() == "authentication_timeout");
}

TEST_CASE("the time that the broker takes does not count against a login") {
  Rig rig;
  Caller caller(rig, Port::plaintext);
  rig.pass(9s);
  const messages::SessionId session = send_connect(rig, caller);
  rig.pass(30s);
  find_principal(rig, session);
  rig.pass(30s);
  const messages::Admit admit = verify_password(rig);
  rig.pass(30s);
  rig.reply(messages::Admitted{session, std::make_shared<auth::PackedPrincipal>(*admit.verified)});
  CHECK(rig.expect_order<AdoptPtr>()->terms.session == session);
}

TEST_CASE("a pause of the process does not count against a login") {
  Rig rig;
  Caller caller(rig, Port::plaintext);
  rig.pass(9s);
  rig.pause(60s);
  CHECK(caller.has_heard_nothing());
  CHECK(log_in(rig, caller));
}

TEST_CASE("at max_pending_logins, a new connection replaces the one that has been silent longest") {
  Rig rig([](config::Config& config) { config.limits.max_pending_logins = 3; });
  Caller waits_for_broker(rig, Port::plaintext);
  send_connect(rig, waits_for_broker);
  Caller oldest(rig, Port::aes_only);
  rig.pass(500ms);
  Caller younger(rig, Port::plaintext);
  rig.settle();

  Caller newcomer(rig, Port::plaintext);
  rig.pass(400ms);
  oldest.exchange_keys();  // A step forward does not make it the youngest.
  CHECK(oldest.has_heard_nothing());
  rig.pass(100ms);
  oldest.expect_closed();
  CHECK(log_in(rig, newcomer));
  CHECK(younger.has_heard_nothing());
  CHECK(waits_for_broker.has_heard_nothing());
}

TEST_CASE("a slow client is not replaced while most logins wait for the broker") {
  Rig rig([](config::Config& config) { config.limits.max_pending_logins = 3; });
  Caller slow(rig, Port::plaintext);
  std::list<Caller> storm;
  for (int count = 0; count < 2; ++count) send_connect(rig, storm.emplace_back(rig, Port::plaintext));
  const Caller newcomer(rig, Port::plaintext);
  rig.pass(5s);
  CHECK(slow.has_heard_nothing());
}

TEST_CASE("a session keeps its address's place until it ends, and the management port counts apart") {
  Rig rig([](config::Config& config) { config.limits.connections_per_address = 1; });
  Caller caller(rig, Port::plaintext);
  const messages::SessionId session = log_in(rig, caller)->terms.session;
  Caller(rig, Port::aes_only).expect_closed();
  Caller service(rig, Port::management);
  CHECK(service.has_heard_nothing());
  rig.report(messages::SessionClosed{session, messages::reason::kDisconnect});
  check_that_another_can_log_in(rig);
}

TEST_CASE("the sessions of a principal share one allowance") {
  Rig rig([](config::Config& config) {
    config.rate_limits = {{.client_id_patterns = {"dev*"}, .messages_per_second = 1}};
  });
  const auto allowance_of = [&](const std::string& client_id) {
    Caller caller(rig, Port::plaintext);
    return log_in(rig, caller, client_id)->terms.allowance;
  };
  const auto first = allowance_of("device");
  CHECK(first->is_limited());
  CHECK(allowance_of("device") == first);
  CHECK(allowance_of("device-2") != first);
  CHECK_FALSE(allowance_of("other")->is_limited());
}

TEST_CASE("a stop ends a login whose password is being checked, and the late result is ignored") {
  Rig rig;
  Caller caller(rig, Port::plaintext);
  find_principal(rig, send_connect(rig, caller));
  rig.send_stop_signal();
  CHECK(caller.expect_error() == "shutting_down");
  CHECK(rig.do_hashes() == 1);
  CHECK_FALSE(rig.has_request());

  rig.report(messages::Stopped{});
  rig.expect_request<messages::Stop>();
  CHECK_FALSE(rig.has_stopped());  // The client has not hung up.
  rig.pass(200ms);
  CHECK(rig.has_stopped());
}

TEST_CASE("a stop waits for an admission that is under way, and abandons it") {
  Rig rig;
  Caller caller(rig, Port::plaintext);
  find_principal(rig, send_connect(rig, caller));
  const messages::Admit admit = verify_password(rig);
  rig.send_stop_signal();
  rig.report(messages::Stopped{});
  rig.pass(5s);
  CHECK_FALSE(rig.has_request());
  CHECK_FALSE(rig.has_stopped());

  rig.reply(messages::Admitted{admit.session, std::make_shared<auth::PackedPrincipal>(*admit.verified)});
  CHECK(rig.expect_request<messages::Abandon>().session == admit.session);
  rig.expect_request<messages::Stop>();
  CHECK_FALSE(rig.has_order());
}

TEST_CASE("a failure of storage answers the admission that it will never make") {
  Rig rig;
  Caller caller(rig, Port::plaintext);
  find_principal(rig, send_connect(rig, caller));
  verify_password(rig);
  rig.reply(messages::StorageFailed{"a test"});
  CHECK(caller.expect_error() == "storage_failed");
  CHECK_FALSE(rig.expect_order<messages::StopCore>().storage_works);
  caller.vanish();
  rig.report(messages::Stopped{});
  CHECK_FALSE(rig.has_request());
  CHECK(rig.has_stopped());
}

}  // namespace
}  // namespace pssp::control
