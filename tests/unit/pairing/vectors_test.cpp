#include <sstream>

#include "common/base/text.h"
#include "devices.h"
#include "unit/support/vectors.h"

namespace pssp::pairing {
namespace {

json::Object json_vectors(const std::string& name) {
  return json::parse_object(test::read_public_vectors("pairing/" + name));
}

Key key_of(std::string_view text) {
  return Key::take(from_hex(text).value().data());
}

PublicKey public_key_of(std::string_view text) {
  return parse_hex<32>(to_hex(from_hex(text).value())).value();
}

KeyPair pair_of(std::string_view text) {
  return KeyPair::from_private(key_of(text)).value();
}

void for_each_case(const json::Object& group, std::string_view name, size_t count,
                   const std::function<void(const json::Object&)>& check) {
  CHECK(group.array(name).size() == count);
  for (const json::Value& item : group.array(name)) check(*item.if_object());
}

TEST_CASE("BIP-340 vectors" * test::needs_public_vectors("pairing")) {
  const std::string csv = test::read_public_vectors("pairing/bip340-test-vectors.csv");
  std::istringstream lines(csv.substr(csv.find('\n') + 1));
  int rows = 0;
  for (std::string line; std::getline(lines, line); ++rows) {
    std::istringstream cells(line);
    std::array<std::string, 7> row;
    for (std::string& cell : row) std::getline(cells, cell, ',');
    const auto& [index, secret, key, randomness, message_hex, signature_hex, result] = row;
    INFO("row ", rows);
    const std::string message = from_hex(message_hex).value();
    const Signature signature = parse_hex<64>(to_hex(from_hex(signature_hex).value())).value();
    CHECK(verify_signature(public_key_of(key), message, signature) == (result == "TRUE"));
    if (secret.empty()) continue;
    CHECK(pair_of(secret).public_key() == public_key_of(key));
    CHECK(pair_of(secret).sign(message, key_of(randomness)) == signature);
  }
  CHECK(rows == 19);
}

TEST_CASE("NIP-44 vectors: keys and padding" * test::needs_public_vectors("pairing")) {
  const json::Object file = json_vectors("nip44.vectors.json");
  const json::Object& valid = file.object("v2").object("valid");
  for_each_case(valid, "get_conversation_key", 35, [](const json::Object& item) {
    const Key key = conversation(pair_of(item.string("sec1")), public_key_of(item.string("pub2")));
    CHECK(to_hex(key.view()) == item.string("conversation_key"));
  });
  const Key key = key_of(valid.object("get_message_keys").string("conversation_key"));
  for_each_case(valid.object("get_message_keys"), "keys", 32, [&](const json::Object& item) {
    CHECK(to_hex(nip44::message_keys(key, key_of(item.string("nonce")).view()).view()) ==
          item.string("chacha_key") + item.string("chacha_nonce") + item.string("hmac_key"));
  });
  for (const json::Value& item : valid.array("calc_padded_len")) {
    CHECK(nip44::padded_bytes(*item.if_array()->at(0).if_integer()) == *item.if_array()->at(1).if_integer());
  }
}

TEST_CASE("NIP-44 vectors: encryption" * test::needs_public_vectors("pairing")) {
  const json::Object file = json_vectors("nip44.vectors.json");
  const json::Object& valid = file.object("v2").object("valid");
  for_each_case(valid, "encrypt_decrypt", 10, [](const json::Object& item) {
    const Key key = conversation(pair_of(item.string("sec1")), pair_of(item.string("sec2")).public_key());
    CHECK(nip44::encrypt(key, item.string("plaintext"), key_of(item.string("nonce"))) ==
          item.string("payload"));
    CHECK(nip44::decrypt(key, item.string("payload")).value().view() == item.string("plaintext"));
  });
  for_each_case(valid, "encrypt_decrypt_long_msg", 3, [](const json::Object& item) {
    std::string plaintext;
    for (uint64_t i = item.integer("repeat"); i > 0; --i) plaintext += item.string("pattern");
    const Key key = key_of(item.string("conversation_key"));
    const std::string content = nip44::encrypt(key, plaintext, key_of(item.string("nonce")));
    CHECK(hex(crypto::sha256(content)) == item.string("payload_sha256"));
    CHECK(nip44::decrypt(key, content).value().view() == plaintext);
  });
}

TEST_CASE("NIP-44 vectors: what must be refused" * test::needs_public_vectors("pairing")) {
  const json::Object file = json_vectors("nip44.vectors.json");
  const json::Object& invalid = file.object("v2").object("invalid");
  for (const json::Value& length : invalid.array("encrypt_msg_lengths")) {
    CHECK_THROWS_AS(nip44::encrypt(random_key(), std::string(*length.if_integer(), 'x')), Failure);
  }
  for_each_case(invalid, "get_conversation_key", 8, [](const json::Object& item) {
    const bool usable =
        KeyPair::from_private(key_of(item.string("sec1"))) && is_on_curve(public_key_of(item.string("pub2")));
    CHECK_FALSE(usable);
  });
  for_each_case(invalid, "decrypt", 12, [](const json::Object& item) {
    CHECK_FALSE(nip44::decrypt(key_of(item.string("conversation_key")), item.string("payload")));
  });
}

TEST_CASE("NIP-AB vectors: derivations" * test::needs_public_vectors("pairing")) {
  const json::Object file = json_vectors("nip-ab.json");
  const json::Object& expected = file.object("expected");
  const Key secret = key_of(file.object("inputs").string("session_secret"));
  const KeyPair source = pair_of(file.object("inputs").string("source_ephemeral_privkey"));
  const KeyPair target = pair_of(file.object("inputs").string("target_ephemeral_privkey"));
  CHECK(hex(source.public_key()) == expected.string("source_ephemeral_pubkey"));
  CHECK(hex(target.public_key()) == expected.string("target_ephemeral_pubkey"));
  CHECK(to_hex(derive_session_id(secret).view()) == expected.string("session_id"));
  CHECK(to_hex(source.shared_x(target.public_key()).view()) == expected.string("ecdh_shared"));
  for (const Agreement& agreement : {Agreement::derive(source, Role::source, target.public_key(), secret),
                                     Agreement::derive(target, Role::target, source.public_key(), secret)}) {
    CHECK(to_hex(agreement.sas_input.view()) == expected.string("sas_input"));
    CHECK(agreement.code() == expected.string("sas_code"));
    CHECK(to_hex(agreement.transcript_hash.view()) == expected.string("transcript_hash"));
  }
}

TEST_CASE("NIP-AB vectors: both roles accept the recorded exchange, and say the same" *
          test::needs_public_vectors("pairing")) {
  const json::Object file = json_vectors("nip-ab.json");
  const json::Object exchange = json_vectors("nip-ab-exchange.json");
  const json::Object& inputs = file.object("inputs");
  Source source({.data = SecretText("hello")}, "", {}, at(0),
                pair_of(inputs.string("source_ephemeral_privkey")), key_of(inputs.string("session_secret")));
  const std::string& uri = exchange.string("qr_uri");
  CHECK(source.invitation({RelayUrl::parse("wss://relay.example.com")}).to_uri().view() == uri);
  Target target(Invitation::parse(uri), {}, at(0), pair_of(inputs.string("target_ephemeral_privkey")));

  std::vector<Event> recorded;
  std::vector<std::string> plaintexts;
  for_each_case(exchange, "messages", 4, [&](const json::Object& item) {
    recorded.push_back(Event::from_json(item.object("event")));
    CHECK(recorded.back().to_json().dump() == item.object("event").dump());
    plaintexts.push_back(item.string("plaintext"));
  });
  CHECK(source.on_event(recorded[0], at(1)));
  source.approve(at(2));
  CHECK(target.on_event(recorded[1], at(2)));
  CHECK(target.on_event(recorded[2], at(3)));
  target.approve(at(3));
  CHECK(target.payload()->data.view() == "hello");
  target.complete(true, at(4));
  CHECK(source.on_event(recorded[3], at(4)));
  CHECK(source.state() == State::completed);

  const std::vector<Event> ours = source.take_outgoing();
  const std::vector<Event> theirs = target.take_outgoing();
  const std::array said = {theirs.at(0), ours.at(0), ours.at(1), theirs.at(1)};
  const Key key = key_of(exchange.string("conversation_key"));
  for (size_t i = 0; i < said.size(); ++i) {
    CHECK(nip44::decrypt(key, said[i].content).value().view() == plaintexts[i]);
  }
}

}  // namespace
}  // namespace pssp::pairing
