#include "pairing/relay/relay.h"

#include <set>

#include "common/base/text.h"
#include "devices.h"

namespace pssp::pairing::relay {
namespace {

// Connection 1 subscribes to `recipient` from the start.
struct RelayRig : Transport {
  explicit RelayRig(const Limits& limits = {}) : relay(limits, *this) { subscribe(open(), recipient); }

  bool send(ConnectionId id, std::string text) override {
    if (full.contains(id)) return false;
    sent[id].push_back(std::move(text));
    return true;
  }
  void close(ConnectionId id) override { closed.insert(id); }

  ConnectionId open() {
    relay.on_open(++last_id);
    return last_id;
  }
  // The reply, or "".
  std::string ask(ConnectionId id, std::string_view text, int seconds = 0) {
    const size_t before = sent[id].size();
    relay.forget(at(seconds).steady);
    relay.on_text(id, text, at(seconds));
    return sent[id].size() > before ? sent[id].back() : "";
  }
  std::string subscribe(ConnectionId id, const PublicKey& key) {
    return ask(id, concat(R"(["REQ","s",{"#p":[")", hex(key), "\"]}]"));
  }
  // The reason in OK, which is empty exactly if the event was accepted.
  std::string publish(ConnectionId id, const json::Value& event, int seconds = 0) {
    const json::Array reply =
        *json::parse(ask(id, concat(R"(["EVENT",)", event.dump(), ']'), seconds)).if_array();
    CHECK(*reply.at(2).if_boolean() == reply.at(3).if_string()->empty());
    return *reply.at(3).if_string();
  }
  json::Object event_for(const PublicKey& key, int seconds = 0) const {
    return say(author, key, "x", seconds).to_json();
  }
  std::string publish_new(const PublicKey& key, int seconds = 0) {
    return publish(open(), event_for(key, seconds), seconds);
  }

  Relay relay;
  KeyPair author = KeyPair::generate();
  PublicKey recipient = KeyPair::generate().public_key();
  PublicKey other = KeyPair::generate().public_key();
  ConnectionId last_id = 0;
  std::map<ConnectionId, std::vector<std::string>> sent;
  std::set<ConnectionId> full;
  std::set<ConnectionId> closed;
};

TEST_CASE_FIXTURE(RelayRig, "an event goes to its recipient alone, once, and is not kept") {
  const json::Object early = event_for(other);
  CHECK(publish(open(), early) == "no live subscriber");
  const ConnectionId late = open();
  CHECK(subscribe(late, other) == R"(["EOSE","s"])");
  const json::Object event = event_for(recipient);
  CHECK(ask(open(), concat(R"(["EVENT",)", event.dump(), ']')) ==
        concat(R"(["OK",")", event.string("id"), R"(",true,""])"));
  CHECK(publish(open(), event) == "duplicate: already seen");
  CHECK(sent[1] ==
        std::vector<std::string>{R"(["EOSE","s"])", concat(R"(["EVENT","s",)", event.dump(), ']')});
  CHECK(sent[late].size() == 1);
  CHECK(publish(open(), early).empty());
}

TEST_CASE_FIXTURE(RelayRig, "one subscription for a connection, and one subscriber for a key") {
  CHECK(subscribe(1, other) == R"(["CLOSED","s","error: already subscribed, send CLOSE first"])");
  CHECK(ask(1, R"(["CLOSE","unknown"])").empty());
  CHECK(subscribe(open(), recipient) == R"(["CLOSED","s","error: #p already has a live subscriber"])");
  SUBCASE("until CLOSE") {
    CHECK(ask(1, R"(["CLOSE","s"])").empty());
  }
  SUBCASE("until it disconnects") {
    relay.on_closed(1);
  }
  CHECK(subscribe(open(), recipient) == R"(["EOSE","s"])");
}

TEST_CASE_FIXTURE(RelayRig, "only the strict filter is accepted") {
  const std::string p = concat(R"("#p":[")", hex(other), "\"]");
  for (const std::string& filter : std::vector<std::string>{
           "1", "{}", concat('{', p, "},{", p, '}'), concat(R"({"limit":1,)", p, '}'),
           concat(R"({"kinds":24134,)", p, '}'), concat(R"({"kinds":[1],)", p, '}'),
           concat(R"({"kinds":[24134,1],)", p, '}'), R"({"#p":"x"})", R"({"#p":[]})", R"({"#p":[1]})",
           R"({"#p":["ab"]})", concat(R"({"#p":[")", hex(other), "\",\"", hex(other), "\"]}")}) {
    INFO(filter);
    CHECK(ask(open(), concat(R"(["REQ","s",)", filter, ']')).starts_with(R"(["CLOSED","s","error: )"));
  }
  const auto request = [&](size_t id_bytes) {
    return ask(open(), concat(R"(["REQ",")", std::string(id_bytes, 'i'), R"(",{"kinds":[24134],)", p, "}]"));
  };
  CHECK(request(65).starts_with(R"(["CLOSED","","error: )"));
  CHECK(request(64).starts_with(R"(["EOSE")"));
}

TEST_CASE_FIXTURE(RelayRig, "a malformed message earns a notice, and the connection stays") {
  for (const char* text :
       {"", "nonsense", "{}", "[]", "[1]", R"(["AUTH"])", R"(["REQ","s"])", R"(["REQ",1,{}])", R"(["EVENT"])",
        R"(["EVENT",{},{}])", R"(["CLOSE"])", R"(["CLOSE",1])"}) {
    CHECK(ask(1, text).starts_with(R"(["NOTICE","error: )"));
  }
  CHECK(closed.empty());
}

TEST_CASE_FIXTURE(RelayRig, "only a signed pairing event passes") {
  const std::vector<std::function<void(Event&)>> signed_faults = {
      [](Event& event) { event.kind = 1; },
      [](Event& event) { event.content.clear(); },
      [](Event& event) { event.content[5] = '!'; },
      [](Event& event) { event.content.resize(128); },
      [](Event& event) { event.content[1] = 'Q'; },
      [](Event& event) { event.tags.clear(); },
      [](Event& event) { event.tags.push_back(event.tags[0]); },
      [](Event& event) { event.tags[0].emplace_back("wss://hint"); },
      [](Event& event) { event.tags[0][0] = "e"; },
      [](Event& event) { event.tags[0][1] = "ab"; }};
  std::vector<json::Value> events = {1, event_for(recipient).set("extra", 1),
                                     event_for(recipient).set("created_at", kStartSeconds + 1),
                                     event_for(recipient).set("sig", std::string(128, '1'))};
  for (const auto& fault : signed_faults) {
    Event event = say(author, recipient, "x");
    fault(event);
    event.sign(author);
    events.emplace_back(event.to_json());
  }
  for (const char* member : {"id", "pubkey", "created_at", "kind", "tags", "content", "sig"}) {
    events.emplace_back(event_for(recipient).set(member, true));
  }
  for (const json::Value& event : events) {
    INFO(event.dump());
    CHECK(publish(open(), event).starts_with("invalid: "));
  }
  CHECK(ask(open(), R"(["EVENT",{"id":"<b>"}])").starts_with(R"(["OK","",false,)"));
  CHECK(sent[1].size() == 1);
}

TEST_CASE_FIXTURE(RelayRig, "limit: a date may be 120 s off") {
  for (const int error : {-120, 120}) CHECK(publish(open(), event_for(recipient, error)).empty());
  for (const int error : {-121, 121})
    CHECK(publish(open(), event_for(recipient, error)).starts_with("invalid: "));
}

TEST_CASE_FIXTURE(RelayRig, "limit: 20 messages in 10 s, pings included") {
  for (int i = 1; i < 20; ++i) relay.on_control(1, at(9).steady);
  for (int i = 0; i < 20; ++i) CHECK_FALSE(ask(1, "[]", 10).empty());
  CHECK(closed.empty());
  CHECK(ask(1, "[]", 19).empty());
  CHECK(closed.contains(1));
  CHECK(publish_new(recipient) == "no live subscriber");
}

TEST_CASE_FIXTURE(RelayRig, "limit: 10 events in 10 s") {
  const ConnectionId id = open();
  for (int i = 0; i < 10; ++i) CHECK(publish(id, 1).starts_with("invalid: "));
  CHECK(publish(id, event_for(recipient), 9) == "rate-limited");
  CHECK(publish(id, event_for(recipient), 10).empty());
}

TEST_CASE_FIXTURE(RelayRig, "limit: 8 signed events for a connection, delivered or not") {
  const ConnectionId id = open();
  for (int i = 0; i < 7; ++i) CHECK(publish(id, event_for(other)) == "no live subscriber");
  CHECK(publish(id, event_for(recipient)).empty());
  CHECK(publish(id, event_for(recipient), 60) == "error: session event limit reached");
}

TEST_CASE_FIXTURE(RelayRig, "limit: 12 deliveries to a key, until 300 s after the last") {
  for (int i = 0; i < 12; ++i) CHECK(publish_new(recipient, i).empty());
  relay.on_closed(1);
  subscribe(open(), recipient);
  CHECK(publish_new(recipient, 310) == "recipient session budget exhausted");
  CHECK(publish_new(recipient, 311).empty());
}

TEST_CASE("limit: 1,024 remembered IDs, for 300 s") {
  RelayRig rig({.deliveries_per_recipient = 2000});
  Event event = say(rig.author, rig.recipient, "x");
  for (int i = 0; i < 1024; ++i) {
    event.content.replace(8, 4, concat(1000 + i));
    event.sign(rig.author);
    REQUIRE(rig.publish(rig.open(), event.to_json()).empty());
  }
  CHECK(rig.publish_new(rig.recipient, 299) == "relay at capacity");
  CHECK(rig.publish_new(rig.recipient, 300).empty());
}

TEST_CASE("limit: remembered recipients, for 300 s") {
  RelayRig rig({.remembered_recipients = 1});
  rig.subscribe(rig.open(), rig.other);
  CHECK(rig.publish_new(rig.recipient).empty());
  CHECK(rig.publish_new(rig.recipient).empty());
  CHECK(rig.publish_new(rig.other, 299) == "relay at capacity");
  CHECK(rig.publish_new(rig.other, 300).empty());
}

TEST_CASE_FIXTURE(RelayRig, "limit: a full queue refuses an event, and closes on EOSE") {
  const json::Object event = event_for(recipient);
  full = {1};
  CHECK(publish(open(), event) == "delivery failed");
  const ConnectionId blocked = open();
  full = {blocked};
  CHECK(publish(open(), event).empty());
  subscribe(blocked, other);
  CHECK(closed == std::set{blocked});
  CHECK(subscribe(open(), other) == R"(["EOSE","s"])");
}

}  // namespace
}  // namespace pssp::pairing::relay
