#include <doctest/doctest.h>

#include "common/base/text.h"
#include "common/mqtt/websocket/frames.h"
#include "common/mqtt/websocket/upgrade.h"
#include "unit/common/mqtt/hex.h"

namespace pssp::mqtt {
namespace {

using Progress = WebSocketUpgrade::Progress;

// The key is the example of RFC 6455, 1.3.
constexpr std::string_view kRequest =
    "GET /any?x=1 HTTP/1.1\r\nHost: h\r\nupgrade: WebSocket\r\nEmpty:\r\nConnection: keep-alive, Upgrade\r\n"
    "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: chat\r\nSec-WebSocket-Version: "
    "13\r\n"
    "Sec-WebSocket-Protocol: mqttv3.1, mqtt\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n";

std::string response_if_replaced(std::string_view old_text, std::string_view new_text) {
  std::string request(kRequest);
  request.replace(request.find(old_text), old_text.size(), new_text);
  std::string_view rest = request;
  WebSocketUpgrade upgrade;
  CHECK((upgrade.receive(rest) == Progress::refused));
  return upgrade.response();
}

// What is sent back for these frames, if the connection then ends.
std::string last_words(const std::string& digits) {
  WebSocketFrames frames;
  ByteBuffer stream;
  CHECK(!frames.open(bytes(digits), stream));
  ByteBuffer out;
  frames.close(out);
  return std::string(out.view());
}

TEST_CASE("an upgrade is accepted wherever it is cut, and takes nothing that follows it") {
  const std::string input = concat(kRequest, "rest");
  for (size_t cut = 0; cut < kRequest.size(); ++cut) {
    WebSocketUpgrade upgrade;
    std::string_view first = std::string_view(input).substr(0, cut);
    std::string_view second = std::string_view(input).substr(cut);
    CHECK((upgrade.receive(first) == Progress::incomplete));
    CHECK((upgrade.receive(second) == Progress::accepted));
    CHECK((second == "rest"));
    CHECK(upgrade.response() ==
          "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
          "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n");
  }
}

TEST_CASE("an upgrade that lacks something is refused") {
  for (const auto& [old_text, new_text] : {std::pair{"GET", "POST"},
                                           {"GET", "\x10"},
                                           {"HTTP/1.1", "HTTP/1.0"},
                                           {"Host", "Guest"},
                                           {": WebSocket", ": h2c"},
                                           {", Upgrade", ""},
                                           {"dGhlIHNh", ""},
                                           {", mqtt", ", MQTT"},
                                           {"Empty:", "Sec-WebSocket-Key: AAAA"}}) {
    CHECK(response_if_replaced(old_text, new_text).starts_with("HTTP/1.1 400 "));
  }
  const std::string other_version = response_if_replaced(": 13", ": 8");
  CHECK(other_version.starts_with("HTTP/1.1 426 "));
  CHECK(other_version.find("\r\nSec-WebSocket-Version: 13\r\n") != std::string::npos);
  CHECK(response_if_replaced("any", std::string(WebSocketUpgrade::kMaxRequestBytes, 'a'))
            .starts_with("HTTP/1.1 431 "));
}

TEST_CASE("fragments make one stream, with a ping between them, wherever reads cut them") {
  const std::string input =
      bytes("02 82 01020304 6060  89 81 00000000 70  00 80 00000000  80 81 ff000000 9c  8a 80 00000000");
  for (size_t cut = 0; cut < input.size(); ++cut) {
    WebSocketFrames frames;
    ByteBuffer stream;
    CHECK(frames.open(input.substr(0, cut), stream));
    CHECK(frames.open(input.substr(cut), stream));
    CHECK((stream.view() == "abc"));
    REQUIRE(frames.has_output());
    ByteBuffer out;
    frames.seal({}, out);
    CHECK((out.view() == bytes("8a 01 70")));
  }
}

TEST_CASE("a Close frame is echoed, and a bad frame gets the status that says why") {
  CHECK(last_words("88 82 00000000 03e9") == bytes("88 02 03e9"));
  CHECK(last_words("88 80 00000000") == bytes("88 02 03e8"));
  CHECK(last_words("81 81 00000000 61") == bytes("88 02 03eb"));
  CHECK(last_words("88 83 00000000 03e8 ff") == bytes("88 02 03ef"));
  for (const char* digits : {"82 01 61", "c2 80 00000000", "83 80 00000000", "8b 80 00000000",
                             "80 80 00000000", "02 80 00000000 82 80 00000000", "09 80 00000000",
                             "89 fe 007e", "82 fe 0001", "88 81 00000000 03", "88 82 00000000 03ed"}) {
    INFO(std::string(digits));
    CHECK(last_words(digits) == bytes("88 02 03ea"));
  }
}

TEST_CASE("frames hold whole packets however the stream is cut, and a pong never splits one") {
  const std::string large = bytes("30 8001") + std::string(128, 'x');
  const std::string ping = bytes("d0 00");
  const std::string stream = ping + large + ping;
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    WebSocketFrames frames;
    ByteBuffer out;
    ByteBuffer unused;
    frames.seal(stream.substr(0, cut), out);
    frames.open(bytes("89 80 00000000"), unused);
    frames.seal(stream.substr(cut), out);

    std::string joined;
    int pongs = 0;
    for (ByteReader reader(out.view()); !reader.at_end();) {
      const auto first_byte = reader.read<uint8_t>();
      const auto size = reader.read<uint8_t>();
      joined += reader.take(size == 126 ? reader.read<uint16_t>() : size);
      pongs += first_byte == 0x8a;
      CHECK((reader.ok() && (first_byte == 0x82 || first_byte == 0x8a)));
      CHECK((joined.empty() || joined == ping || joined == ping + large || joined == stream));
    }
    CHECK(joined == stream);
    CHECK(pongs == 1);
  }
}

TEST_CASE("pings that are not answered in time do not pile up, and the last gets its pong") {
  WebSocketFrames frames;
  ByteBuffer out;
  for (int count = 0; count < 1000; ++count) frames.open(bytes("89 81 00000000 61"), out);
  frames.open(bytes("89 81 00000000 7a"), out);
  frames.seal({}, out);
  CHECK(out.size() == 3 * WebSocketFrames::kMaxPendingPongs);
  CHECK(out.view().ends_with(bytes("8a 01 7a")));
}

}  // namespace
}  // namespace pssp::mqtt
