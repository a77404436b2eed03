#include "common/crypto/handshake.h"

#include <doctest/doctest.h>

#include "common/base/encoding.h"
#include "common/base/json.h"
#include "unit/support/vectors.h"

namespace pssp::crypto {
namespace {

using Progress = BrokerHandshake::Progress;

std::string hex_member(const json::Object& object, std::string_view name) {
  return from_hex(object.string(name)).value();
}

Key key_member(const json::Object& object, std::string_view name) {
  return key_from_bytes(hex_member(object, name)).value();
}

template <typename Stream>
void check_records(const json::Array& records, Stream& sender, Stream& receiver) {
  REQUIRE(!records.empty());
  for (const json::Value& value : records) {
    const json::Object& record = *value.if_object();
    ByteBuffer sealed;
    ByteBuffer opened;
    sender.seal(hex_member(record, "plaintext"), sealed);
    CHECK(to_hex(sealed.view()) == record.string("record"));
    CHECK(receiver.open(sealed.view(), opened));
    CHECK(to_hex(opened.view()) == record.string("plaintext"));
  }
}

void check_plane_vectors(const json::Object& inputs, const json::Object& expected, Plane plane) {
  const ExchangeKey static_key(key_member(inputs, "brokerStaticPrivate"));
  BrokerHandshake broker(plane, static_key, ExchangeKey(key_member(inputs, "brokerEphemeralPrivate")),
                         key_member(inputs, "challenge"));
  CHECK(to_hex(broker.hello()) == expected.string("hello"));

  std::optional<ServiceIdentity> service;
  if (plane == Plane::management) {
    service = {inputs.string("serviceId"), key_member(inputs, "serviceEd25519Seed"),
               inputs.integer("unixMilliseconds")};
  }
  ClientHandshake client =
      answer_hello(broker.hello(), std::array{random_key(), static_key.public_key()}, service,
                   ExchangeKey(key_member(inputs, "clientEphemeralPrivate")), key_member(inputs, "salt"));
  CHECK(to_hex(client.key_message) == expected.string("key"));

  for (size_t at = 0; at < client.key_message.size(); ++at) {
    std::string_view byte(&client.key_message[at], 1);
    const bool last = at + 1 == client.key_message.size();
    REQUIRE(broker.receive(byte) == (last ? Progress::complete : Progress::incomplete));
  }
  Transport transport = broker.take_transport();
  check_records(expected.array("clientRecords"), client.transport, transport);
  if (service) {
    CHECK(broker.service_id() == service->service_id);
    CHECK(broker.signed_unix_ms() == service->unix_ms);
    CHECK(broker.is_signed_by(public_key(KeyType::ed25519, service->ed25519_private_key)));
    CHECK(!broker.is_signed_by(public_key(KeyType::ed25519, random_key())));
  } else {
    check_records(json::Array{expected.object("brokerFirstRecord")}, transport, client.transport);
  }

  const Key key = key_member(expected, "clientToBrokerKey");
  RecordStream sender(key, {}, kRecordsPerKey - 1);
  RecordStream receiver({}, key, kRecordsPerKey - 1);
  check_records(expected.array("clientRecordsAcrossRekey"), sender, receiver);
}

TEST_CASE("both planes match the vectors") {
  const json::Object vectors = test::protocol_vectors();
  check_plane_vectors(vectors.object("inputs"), vectors.object("data"), Plane::data);
  check_plane_vectors(vectors.object("inputs"), vectors.object("management"), Plane::management);
}

TEST_CASE("the client answers only the pinned broker, on its own plane, from version 1 up") {
  const ExchangeKey key = ExchangeKey::generate();
  const std::vector pins{key.public_key()};
  std::string hello(BrokerHandshake(Plane::data, key).hello());
  CHECK_THROWS_WITH(answer_hello(hello, std::vector{random_key()}), doctest::Contains("matches no pin"));
  CHECK_THROWS_WITH(answer_hello(hello, pins, ServiceIdentity{"s"}), doctest::Contains("a data listener"));
  hello[4] = static_cast<char>(200);
  CHECK(answer_hello(hello, pins).key_message[4] == 1);
  hello[4] = 0;
  CHECK_THROWS_AS(answer_hello(hello, pins), HandshakeFailure);
  hello[4] = 1;
  hello.replace(70, 32, 32, '\0');
  CHECK_THROWS_WITH(answer_hello(hello, pins), doctest::Contains("low order"));
}

TEST_CASE("the broker refuses a bad KEY, and leaves what follows a good one") {
  const ExchangeKey key = ExchangeKey::generate();
  BrokerHandshake broker(Plane::data, key);
  std::string message = answer_hello(broker.hello(), std::vector{key.public_key()}).key_message + "rest";
  Progress expected = Progress::failed;
  SUBCASE("good") {
    expected = Progress::complete;
  }
  SUBCASE("another protocol") {
    message = "G";
  }
  SUBCASE("version") {
    message[4] = 2;
  }
  SUBCASE("plane") {
    message[5] = 1;
  }
  SUBCASE("zero key") {
    message.replace(6, 32, 32, '\0');
  }
  std::string_view input = message;
  CHECK(broker.receive(input) == expected);
  if (expected == Progress::complete) CHECK(input == "rest");
}

}  // namespace
}  // namespace pssp::crypto
