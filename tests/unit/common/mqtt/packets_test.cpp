#include "common/mqtt/packets.h"

#include <doctest/doctest.h>

#include "common/base/text.h"
#include "common/mqtt/connect.h"
#include "unit/common/mqtt/hex.h"

namespace pssp::mqtt {
namespace {

constexpr int kGood = 0;
constexpr int kMalformed = 0x81;
constexpr int kProtocolError = 0x82;

int code_of(const MaybeFault& fault) {
  return fault ? static_cast<int>(fault->reason) : kGood;
}

// `digits` are the first byte of a packet and its body.
std::string with_length(const std::string& digits) {
  const std::string packet = bytes(digits);
  ByteBuffer length;
  length.append_varint(packet.size() - 1);
  return concat(packet[0], length.view(), packet.substr(1));
}

MaybeFault parse_any(Version version, std::string_view packet) {
  const FixedHeader header = read_fixed_header(packet).value();
  if (const MaybeFault fault = check_header(version, header)) return fault;
  const std::string_view body = packet.substr(header.header_bytes);
  Publish publish;
  FilterList list;
  Disconnect disconnect;
  Ack ack;
  switch (header.type) {
    case PacketType::publish:
      return parse_publish(version, header.flags, body, publish);
    case PacketType::subscribe:
      return parse_subscribe(version, body, list);
    case PacketType::unsubscribe:
      return parse_unsubscribe(version, body, list);
    case PacketType::disconnect:
      return parse_disconnect(version, body, disconnect);
    case PacketType::pingreq:
      return std::nullopt;
    default:
      return parse_ack(version, header.type, body, ack);
  }
}

struct Case {
  const char* what;
  std::string digits;
  int code;
};

void check_cases(Version version, std::initializer_list<Case> cases) {
  for (const Case& each : cases) {
    INFO(std::string(each.what));
    CHECK(code_of(parse_any(version, with_length(each.digits))) == each.code);
  }
}

TEST_CASE("the Remaining Length is read at each of its sizes, and only once it is whole") {
  for (const auto& [digits, body_bytes] : {std::pair{"30 00", 0U},
                                           {"30 7f", 127U},
                                           {"30 8001", 128U},
                                           {"30 ff7f", 16'383U},
                                           {"30 808001", 16'384U},
                                           {"30 ffff7f", 2'097'151U},
                                           {"30 80808001", 2'097'152U},
                                           {"30 ffffff7f", kMaxVarint}}) {
    const std::string header = bytes(digits);
    CHECK(read_fixed_header(header)->body_bytes == body_bytes);
    CHECK(packet_bytes_for(body_bytes) == header.size() + body_bytes);
    CHECK(!check_header(Version::v5, *read_fixed_header(header)));
    CHECK(!read_fixed_header(header.substr(0, header.size() - 1)));
  }
  CHECK(code_of(parse_any(Version::v3_1_1, bytes("30 ffffffff"))) == kMalformed);
  CHECK(code_of(parse_any(Version::v3_1_1, bytes("c0 8000"))) == kGood);
  CHECK(code_of(parse_any(Version::v5, bytes("c0 8000"))) == kMalformed);
}

TEST_CASE("the fixed header's faults are the same in both versions") {
  for (const Version version : {Version::v3_1_1, Version::v5}) {
    check_cases(version, {{"type 0", "00", kMalformed},
                          {"a second CONNECT", "10", kProtocolError},
                          {"CONNACK", "20 0000", kProtocolError},
                          {"SUBACK", "90 0001 00", kProtocolError},
                          {"PINGRESP", "d0", kProtocolError},
                          {"QoS 3", "36 000174 0001 00", kMalformed},
                          {"DUP at QoS 0", "38 000174 00", kMalformed},
                          {"PUBACK with flags", "42 0001", kMalformed},
                          {"PUBREL", "62 0001", kGood},
                          {"PUBREL without its flag", "60 0001", kMalformed},
                          {"SUBSCRIBE without its flag", "80 0001 00 000174 00", kMalformed},
                          {"PINGREQ with a body", "c0 00", kMalformed},
                          {"PUBLISH with ID 0", "32 000174 0000 00", kProtocolError},
                          {"PUBLISH without a topic", "30 0000 00", kProtocolError},
                          {"a topic longer than its packet", "30 0009 74", kMalformed},
                          {"PUBACK with ID 0", "40 0000", kProtocolError},
                          {"half an ID", "40 00", kMalformed}});
  }
}

TEST_CASE("3.1.1 has no reason codes, options or AUTH") {
  check_cases(Version::v3_1_1, {{"AUTH", "f0", kMalformed},
                                {"PUBACK with a reason", "40 0001 00", kMalformed},
                                {"DISCONNECT with a reason", "e0 00", kMalformed},
                                {"SUBSCRIBE", "82 0001 000174 02", kGood},
                                {"QoS 3", "82 0001 000174 03", kMalformed},
                                {"No Local", "82 0001 000174 04", kMalformed},
                                {"no options", "82 0001 000174", kMalformed},
                                {"no filter", "82 0001", kProtocolError},
                                {"UNSUBSCRIBE without a filter", "a2 0001", kProtocolError}});
}

TEST_CASE("5.0 tells a malformed packet from a protocol error") {
  check_cases(Version::v5,
              {{"AUTH", "f0", kProtocolError},
               {"no Property Length", "30 000174", kMalformed},
               {"a padded Property Length", "30 000174 8000", kMalformed},
               {"properties beyond the packet", "30 000174 05 0101", kMalformed},
               {"a property beyond the properties", "30 000174 02 0200 000009", kMalformed},
               {"an unknown property", "30 000174 03 7f0000", kMalformed},
               {"a property of CONNECT", "30 000174 03 210001", kMalformed},
               {"a property twice", "30 000174 04 0100 0100", kProtocolError},
               {"a User Property twice", "30 000174 0a 2600000000 2600000000", kGood},
               {"U+0000 in a name", "30 000174 06 26 000100 0000", kMalformed},
               {"a surrogate", "30 000174 06 03 0003eda080", kMalformed},
               {"binary Correlation Data", "30 000174 05 09 000200ff", kGood},
               {"Payload Format 2", "30 000174 02 0102", kProtocolError},
               {"a wildcard to respond to", "30 000174 04 08 000123", kProtocolError},
               {"a Subscription Identifier", "30 000174 02 0b01", kProtocolError},
               {"alias 0", "30 000174 03 230000", 0x94},
               {"alias 16 alone", "30 0000 03 230010", kGood},
               {"alias 17", "30 000174 03 230011", 0x94},
               {"PUBACK with only a reason", "40 0001 87", kGood},
               {"PUBCOMP's reason in PUBACK", "40 0001 92", kProtocolError},
               {"PUBCOMP", "70 0001 92 00", kGood},
               {"bytes after the properties", "40 0001 00 00 00", kMalformed},
               {"an expiry in PUBACK", "40 0001 00 05 1100000001", kMalformed},
               {"an expiry in DISCONNECT", "e0 04 05 1100000001", kGood},
               {"a server's reason in DISCONNECT", "e0 8e", kProtocolError},
               {"Subscription Identifier 0", "82 0001 02 0b00 000174 00", kProtocolError},
               {"one of five bytes", "82 0001 06 0b8080808001 000174 00", kMalformed},
               {"one in UNSUBSCRIBE", "a2 0001 02 0b01 000174", kMalformed},
               {"QoS 3", "82 0001 00 000174 03", kProtocolError},
               {"Retain Handling 3", "82 0001 00 000174 30", kProtocolError},
               {"a reserved option", "82 0001 00 000174 40", kMalformed},
               {"No Local in a group", "82 0001 00 000a" + to_hex("$share/g/t") + "05", kProtocolError}});
}

TEST_CASE("a topic or filter that is only beyond our limits is not malformed") {
  const std::string too_long(513, 'a');
  const std::string too_deep(32, '/');
  Filter parts;
  for (const std::string& text : {too_long, too_deep}) {
    CHECK(code_of(check_topic(text)) == 0x90);
    CHECK(code_of(parse_filter(text, parts)) == 0x8f);
    CHECK(code_of(check_topic(text + "a#")) == kMalformed);
    CHECK(code_of(parse_filter(text + "a#", parts)) == kMalformed);
  }
  for (const char* text :
       {"a\tb", "\xc2\x85", "\xef\xb7\x90", "\xef\xbf\xbf", "\xf0\x9f\xbf\xbe", "\xc0\x80"}) {
    CHECK(code_of(check_topic(text)) == kMalformed);
    CHECK(code_of(parse_filter(text, parts)) == kMalformed);
  }
  for (const char* text : {"/", " ", "\xef\xbb\xbf", "\xef\xbf\xbd", "\xf0\x9f\x98\x80"})
    CHECK(!check_topic(text));
  for (const char* text : {"", "a+", "#/a", "$share/g", "$share/g/", "$share//a", "$share/+/a"}) {
    CHECK(code_of(parse_filter(text, parts)) == kMalformed);
  }
  CHECK(code_of(parse_filter("$share/a group/a", parts)) == 0x8f);
  REQUIRE(!parse_filter("$share/g//a/#", parts));
  CHECK((parts.share_group == "g" && parts.filter == "/a/#"));
}

TEST_CASE("a packet has a limited number of filters") {
  std::string digits = "a2 0001";
  for (size_t count = 0; count < kMaxFiltersInPacket; ++count) digits += "000174";
  check_cases(Version::v3_1_1, {{"at the limit", digits, kGood}, {"beyond it", digits + "000174", 0x97}});
}

TEST_CASE("CONNECT's faults") {
  const std::string v3 = "10 00044d515454 04";
  const std::string v5 = "10 00044d515454 05";
  for (const Case& each : std::initializer_list<Case>{
           {"3.1.1", v3 + "02 0000 0000", kGood},
           {"3.1", "10 00064d5149736470 03 02 0000 000163", 0x84},
           {"level 6", "10 00044d515454 06 02 0000 00 0000", 0x84},
           {"another protocol", "10 00044d515455 04 02 0000 0000", kMalformed},
           {"the reserved flag", v3 + "03 0000 0000", kMalformed},
           {"Will Retain without a will", v3 + "22 0000 0000", kMalformed},
           {"Will QoS 3", v3 + "1e 0000 0000 000174 0000", kMalformed},
           {"a wildcard in the will", v3 + "06 0000 0000 000123 0000", kMalformed},
           {"only a Password in 3.1.1", v3 + "42 0000 0000 0000", kMalformed},
           {"only a Password in 5.0", v5 + "42 0000 00 0000 0000", kGood},
           {"a User Name that is announced and absent", v3 + "82 0000 0000", kMalformed},
           {"a User Name that is not announced", v3 + "02 0000 0000 000175", kMalformed},
           {"an identifier that is not UTF-8", v3 + "02 0000 0001ff", kMalformed},
           {"no identifier with Clean Session 0", v3 + "00 0000 0000", 0x85},
           {"no identifier with Clean Start 0", v5 + "00 0000 00 0000", kGood},
           {"256 bytes of identifier", v3 + "02 0000 0100" + to_hex(std::string(256, 'c')), kGood},
           {"257 bytes of identifier", v3 + "02 0000 0101" + to_hex(std::string(257, 'c')), 0x85},
           {"Receive Maximum 0", v5 + "02 0000 03 210000 0000", kProtocolError},
           {"Maximum Packet Size 0", v5 + "02 0000 05 2700000000 0000", kProtocolError},
           {"an Authentication Method", v5 + "02 0000 04 15000178 0000", 0x8c},
           {"only Authentication Data", v5 + "02 0000 04 16000178 0000", kProtocolError},
           {"an alias in the will", v5 + "06 0000 00 0000 03 230001 000174 0000", kMalformed}}) {
    INFO(std::string(each.what));
    Connect connect;
    CHECK(code_of(parse_connect(with_length(each.digits), connect)) == each.code);
  }
}

TEST_CASE("CONNECT is awaited only while it can still be right") {
  const std::string packet = with_length("10 00044d515454 05 c2 003c 00 000163 000175 000170");
  for (size_t size = 0; size <= packet.size(); ++size) {
    Connect connect;
    CHECK(!parse_connect(std::string_view(packet).substr(0, size), connect));
    CHECK(connect.packet_bytes == (size == packet.size() ? size : 0));
  }
  Connect other;
  CHECK(code_of(parse_connect("G", other)) == kProtocolError);
  CHECK(!other.recipient);
  Connect large;
  CHECK(code_of(parse_connect(bytes("10 808008 00044d515454 05 c2 00"), large)) == 0x95);
  CHECK((large.recipient.value().version == Version::v5));
}

}  // namespace
}  // namespace pssp::mqtt
