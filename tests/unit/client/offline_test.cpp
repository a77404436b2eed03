#include <doctest/doctest.h>
#include <sys/socket.h>

#include <future>
#include <ostream>

#include "common/base/address.h"
#include "common/base/file.h"
#include "pssp/client.h"

namespace pssp {
namespace {

using std::chrono::milliseconds;

// A loopback port that is ours, and on which nothing listens.
struct AbsentBroker {
  AbsentBroker() : socket(::socket(AF_INET, SOCK_STREAM, 0)) {
    SocketAddress address = resolve({"127.0.0.1", 0}).front();
    REQUIRE(bind(socket.get(), address.get(), address.size) == 0);
    REQUIRE(getsockname(socket.get(), address.get(), &address.size) == 0);
    profile.address = address.numeric().to_string();
  }

  UniqueFd socket;
  Profile profile{
      .security = Profile::Security::plaintext, .client_id = "c", .username = "u", .password = "p"};
  ClientOptions offline{.close_timeout = {}, .start_offline = true, .on_error = [](const Error&) {}};
};

TEST_CASE_FIXTURE(AbsentBroker, "the constructor says that nobody is there") {
  CHECK_THROWS_WITH_AS((Client{profile}), doctest::Contains("Connection refused"), Error);
}

TEST_CASE_FIXTURE(AbsentBroker, "the buffers are bounded, and closing counts what was not confirmed") {
  offline.max_buffered_messages = 3;
  offline.max_buffered_bytes = 1000;
  Client client(profile, offline);
  std::string outcome;
  client.publish("t", "a", {}, [&](const PublishResult& result) { outcome = result.error.value().code(); });
  client.publish("t", "b");
  client.publish("t", "c");
  CHECK_THROWS_WITH(client.publish("t", "d", {.timeout = milliseconds(1)}), doctest::Contains("full"));
  client.publish("t", std::string(2000, 'x'), {.qos = 0});
  CHECK_THROWS_WITH(client.publish("t", "e", {.qos = 0, .timeout = milliseconds(0)}),
                    doctest::Contains("full"));
  CHECK_THROWS_WITH(client.flush(milliseconds(1)), doctest::Contains("in time"));
  CHECK_THROWS_WITH(client.close(), doctest::Contains("3 published messages were not confirmed"));
  CHECK(outcome == "closed");
  CHECK_THROWS_WITH(client.publish("t", "f"), doctest::Contains("closed"));
}

TEST_CASE_FIXTURE(AbsentBroker, "closing releases every blocked call") {
  Client client(profile, offline);
  const Subscription subscription = client.subscribe("t", {}, [](const Message&) {});
  auto publishing = std::async(std::launch::async, [&] { client.publish_and_wait("t", "a"); });
  auto requesting = std::async(std::launch::async, [&] { client.request("getPushInfo"); });
  auto waiting = std::async(std::launch::async, [&] { subscription.wait(); });
  client.close();
  CHECK_THROWS_WITH(publishing.get(), doctest::Contains("closed"));
  CHECK_THROWS_WITH(requesting.get(), doctest::Contains("closed"));
  CHECK_NOTHROW(waiting.get());
}

TEST_CASE_FIXTURE(AbsentBroker, "an offline client keeps trying") {
  std::promise<std::string> third_failure;
  offline.min_reconnect_delay = milliseconds(1);
  offline.on_disconnected = [&, count = 0](const Error& error) mutable {
    if (++count == 3) third_failure.set_value(error.code());
  };
  const Client client(profile, offline);
  CHECK(third_failure.get_future().get() == "connection_failed");
  CHECK(!client.connected());
}

}  // namespace
}  // namespace pssp
