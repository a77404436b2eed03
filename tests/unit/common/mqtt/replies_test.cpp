#include "common/mqtt/replies.h"

#include <doctest/doctest.h>

#include "common/mqtt/headers.h"
#include "common/wire/frame.h"
#include "unit/common/mqtt/hex.h"

namespace pssp::mqtt {
namespace {

template <typename Write>
std::string written(Write write) {
  ByteBuffer out;
  write(out);
  return std::string(out.view());
}

std::string refusing_puback(const Recipient& to, std::string_view text) {
  return written(
      [&](auto& out) { append_ack(out, to, PacketType::puback, 1, Reason::not_authorized, text); });
}

std::string properties_of(std::initializer_list<std::pair<std::string_view, std::string_view>> pairs) {
  ByteBuffer headers;
  for (const auto& [name, value] : pairs) wire::append_header(headers, name, value);
  return written([&](auto& out) { append_properties(out, headers.view()); });
}

bool is_refused(std::string_view name, std::string_view value) {
  ByteBuffer property(bytes("26"));
  property.append_sized<uint16_t>(name);
  property.append_sized<uint16_t>(value);
  ByteBuffer headers;
  return append_headers(headers, property.view()).has_value();
}

TEST_CASE("a Reason String is sent only if it is wanted, is clean and fits") {
  const std::string with = bytes("40 09 0001 87 05 1f 00026e6f");
  const std::string without = bytes("40 04 0001 87 00");
  CHECK(refusing_puback({Version::v5, 11}, "no") == with);
  CHECK(refusing_puback({Version::v5, 10}, "no") == without);
  CHECK(refusing_puback({Version::v5}, "n\n") == without);
  const Recipient incurious{.version = Version::v5, .wants_problem_information = false};
  CHECK(refusing_puback(incurious, "no") == without);
  CHECK(written([&](auto& out) { append_disconnect(out, incurious, Reason::server_busy, "no"); }) ==
        bytes("e0 07 89 05 1f 00026e6f"));
}

TEST_CASE("a reply that is larger than the client takes is not written") {
  const std::vector<Reason> reasons(4, Reason::granted_qos_1);
  ByteBuffer out;
  CHECK(!append_suback(out, {Version::v5, 8}, 1, reasons));
  CHECK(!append_connack(out, {Version::v5, 15}, Welcome{}));
  CHECK(out.empty());
  CHECK(append_suback(out, {Version::v5, 9}, 1, reasons));
  CHECK(append_connack(out, {Version::v5, 16}, Welcome{}));
  CHECK(out.size() == 9 + 16);
}

TEST_CASE("3.1.1 gets its own codes, or nothing") {
  const auto connack = [](Reason reason) {
    return written([&](auto& out) { append_connack(out, {}, reason, "why"); });
  };
  CHECK(connack(Reason::unsupported_protocol_version) == bytes("20 02 0001"));
  CHECK(connack(Reason::client_identifier_not_valid) == bytes("20 02 0002"));
  CHECK(connack(Reason::quota_exceeded) == bytes("20 02 0003"));
  CHECK(connack(Reason::bad_user_name_or_password) == bytes("20 02 0004"));
  CHECK(connack(Reason::not_authorized) == bytes("20 02 0005"));
  CHECK(connack(Reason::malformed_packet).empty());
  CHECK(written([](auto& out) { append_disconnect(out, {}, Reason::server_busy); }).empty());
  const std::vector reasons = {Reason::granted_qos_2, Reason::not_authorized};
  CHECK(written([&](auto& out) { append_suback(out, {}, 1, reasons, "why"); }) == bytes("90 04 0001 02 80"));
  CHECK(written([&](auto& out) { append_unsuback(out, {}, 1, reasons, "why"); }) == bytes("b0 02 0001"));
}

TEST_CASE("a header that a client might refuse is left out") {
  CHECK(properties_of({{"a", "line\nbreak"}, {"\xff", "b"}, {"c", "\xef\xbf\xbf"}}).empty());
  CHECK(properties_of(
            {{header::kResponseTopic, "a/#"}, {header::kPayloadFormat, "2"}, {header::kCorrelationData, "*"}})
            .empty());
  CHECK(properties_of({{header::kContentType, "a"}, {header::kContentType, "b"}}) == bytes("03 000161"));
  CHECK(properties_of({{"a", "b"}, {"a", "b"}}) == bytes("26 000161 000162 26 000161 000162"));
}

TEST_CASE("User Properties have the names and limits of headers") {
  CHECK(is_refused("pssp-reason", ""));
  CHECK(is_refused(header::kResponseTopic, "t"));
  CHECK(!is_refused("mqtt-other", ""));
  CHECK(!is_refused(std::string(255, 'n'), ""));
  CHECK(is_refused(std::string(256, 'n'), ""));
  CHECK(!is_refused("n", std::string(wire::kMaxHeadersBytes - 4, 'v')));
  CHECK(is_refused("n", std::string(wire::kMaxHeadersBytes - 3, 'v')));
}

}  // namespace
}  // namespace pssp::mqtt
