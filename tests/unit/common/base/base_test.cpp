#include <doctest/doctest.h>

#include "common/base/address.h"
#include "common/base/byte_buffer.h"
#include "common/base/encoding.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "unit/support/files.h"

namespace pssp {

TEST_CASE("printable escapes whatever could steer a terminal") {
  CHECK(printable("a\nb\x1b[2J\\") == R"(a\nb\x1b[2J\\)");
  CHECK(printable("录音") == "录音");
  CHECK(printable("\xc2\x9b\xff") == R"(\xc2\x9b\xff)");
  CHECK(printable("\xe2\x80\xaeon\xe2\x80\xac…") == R"(\xe2\x80\xaeon\xe2\x80\xac…)");
  CHECK(printable("abcdef", 3) == "abc...");
}

TEST_CASE("base64 has one spelling") {
  CHECK(to_base64url("\xfb\xff") == "-_8");
  CHECK(from_base64url("-_8") == "\xfb\xff");
  CHECK(from_base64url("-_8=") == "\xfb\xff");
  for (const char* bad : {"+/8", "-_9", "A", "AA=A", " AAA", "===="}) CHECK_FALSE(from_base64url(bad));
  CHECK(from_hex("00fF") == std::string("\0\xff", 2));
  CHECK_FALSE(from_hex("0g"));
}

TEST_CASE("addresses") {
  CHECK(Address::parse("[::1]:6688") == Address{"::1", 6688});
  CHECK(Address::parse("broker.example:1")->to_string() == "broker.example:1");
  for (const char* bad : {"::1:6688", "host", ":1", "host:65536", "host:-1", "a b:1"}) {
    CHECK_FALSE(Address::parse(bad));
  }
  CHECK(resolve({"127.9.9.9", 1}).front().is_loopback());
  CHECK_FALSE(resolve({"0.0.0.0", 1}).front().is_loopback());
}

TEST_CASE("a byte buffer keeps its contents while it slides and grows") {
  ByteBuffer buffer;
  std::string expected;
  for (size_t round = 0; round < 300; ++round) {
    const std::string piece(round, static_cast<char>(round));
    buffer.append(piece);
    expected += piece;
    const size_t dropped = expected.size() * (round % 4) / 4;
    buffer.consume(dropped);
    expected.erase(0, dropped);
    REQUIRE(buffer.view() == expected);
  }
}

TEST_CASE("a reader fails once it passes the end") {
  ByteBuffer buffer;
  buffer.append_varint(UINT64_MAX);
  buffer.append_be<uint16_t>(0x0102);
  ByteReader reader(buffer.view());
  CHECK(reader.read_varint() == UINT64_MAX);
  CHECK(reader.ok());
  CHECK(reader.read<uint32_t>() == 0);
  CHECK_FALSE(reader.ok());
}

TEST_CASE("a private file is never overwritten by accident") {
  const test::TemporaryDirectory directory;
  const std::string path = directory.file("secret");
  write_private_file(path, "one");
  CHECK_FALSE(is_readable_by_others(path));
  CHECK_THROWS_AS(write_private_file(path, "two"), Failure);
  CHECK(read_file(path, 3) == "one");
  write_private_file(path, "three", IfExists::replace);
  CHECK_THROWS_AS(read_file(path, 3), Failure);
}

TEST_CASE("a field cannot forge a log line or another field") {
  const json::Object fields{{"client", "a\" level=error\nx"}, {"level", 3}};
  CHECK(log::format_line(log::Format::text, 1'500'000, log::Level::info, "login", fields) ==
        "1970-01-01T00:00:01.500Z info login client=\"a\\\" level=error\\nx\" level=3\n");
  const json::Object line =
      json::parse_object(log::format_line(log::Format::json, 0, log::Level::info, "login", fields));
  CHECK(line.string("level") == "info");
  CHECK(line.string("client") == "a\" level=error\nx");
}

}  // namespace pssp
