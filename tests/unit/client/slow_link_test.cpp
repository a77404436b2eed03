// A client whose connection takes its bytes slowly, or not at all.
#include <doctest/doctest.h>
#include <sys/socket.h>

#include <future>
#include <ostream>
#include <thread>

#include "common/base/address.h"
#include "common/base/file.h"
#include "common/wire/frame.h"
#include "pssp/client.h"

namespace pssp {
namespace {

// The far end of a link. It accepts any login, and says nothing after that.
struct SlowLink {
  static constexpr int kSipBytes = 64 * 1024;

  SlowLink() {
    SocketAddress address = resolve({"127.0.0.1", 0}).front();
    REQUIRE(setsockopt(listener.get(), SOL_SOCKET, SO_RCVBUF, &kSipBytes, sizeof kSipBytes) == 0);
    REQUIRE(bind(listener.get(), address.get(), address.size) == 0);
    REQUIRE(listen(listener.get(), 1) == 0);
    REQUIRE(getsockname(listener.get(), address.get(), &address.size) == 0);
    profile.address = address.numeric().to_string();
  }

  Client connect() {
    auto client = std::async(std::launch::async, [&] { return Client(profile, options); });
    socket.reset(accept(listener.get(), nullptr, nullptr));
    ByteBuffer connack;
    wire::append_json_frame(connack, wire::FrameType::connack,
                            {{"connectionId", "1"},
                             {"keepAliveSeconds", options.keep_alive.count()},
                             {"maxPayloadBytes", 64 << 20},
                             {"maxUnackedPublishes", 1},
                             {"maxUnackedBytes", 1}});
    REQUIRE(send(socket.get(), connack.data(), connack.size(), MSG_NOSIGNAL) > 0);
    return client.get();
  }

  void sip() const {
    std::string bytes(kSipBytes, '\0');
    REQUIRE(recv(socket.get(), bytes.data(), bytes.size(), 0) > 0);
  }

  UniqueFd listener{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  UniqueFd socket;
  Profile profile{
      .security = Profile::Security::plaintext, .client_id = "c", .username = "u", .password = "p"};
  ClientOptions options{.close_timeout = {}, .reconnect = false, .on_error = [](const Error&) {}};
  const std::string more_than_the_kernel_holds = std::string(24 << 20, 'x');
};

TEST_CASE_FIXTURE(SlowLink, "a connection is alive while an upload that holds up its PINGs advances") {
  options.keep_alive = std::chrono::seconds(2);
  Client client = connect();
  client.publish("t", more_than_the_kernel_holds, {.qos = 0});
  const auto until = std::chrono::steady_clock::now() + 2 * options.keep_alive;
  while (std::chrono::steady_clock::now() < until && client.connected()) {
    sip();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  CHECK(client.connected());
  CHECK_THROWS_WITH(client.wait(), doctest::Contains("does not answer"));
}

TEST_CASE_FIXTURE(SlowLink, "closing counts a QoS 0 message that has only begun to leave") {
  Client client = connect();
  sip();  // CONNECT
  client.publish("t", more_than_the_kernel_holds, {.qos = 0});
  sip();
  CHECK_THROWS_WITH(client.close(), doctest::Contains("1 published message was not confirmed"));
}

}  // namespace
}  // namespace pssp
