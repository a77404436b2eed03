#include <set>

#include "common/base/text.h"
#include "devices.h"
#include "pairing/protocol/relay_link.h"

namespace pssp::pairing {
namespace {

bool aborted(const Session& session, AbortReason reason, bool by_peer) {
  return session.state() == State::aborted && session.abort_record()->reason == reason &&
         session.abort_record()->by_peer == by_peer;
}

TEST_CASE_FIXTURE(Devices, "the payload leaves after the source's approval, and shows after the target's") {
  source.approve(at(0));
  CHECK(source.code().empty());
  offer();
  CHECK(source.take_outgoing().empty());
  CHECK(source.code().size() == 6);
  CHECK(source.code() == target.code());
  target.approve(at(0));
  source.approve(at(0));
  pass(source, target);
  CHECK(target.state() == State::awaiting_confirmation);
  CHECK(target.description() == "a test secret");
  CHECK(target.payload() == nullptr);
  source.approve(at(0));
  CHECK(source.take_outgoing().empty());

  target.approve(at(0));
  CHECK(target.payload()->data.view() == kTestSecret);
  bool stored = true;
  SUBCASE("and is stored") {}
  SUBCASE("but cannot be stored") {
    stored = false;
  }
  target.complete(stored, at(0));
  pass(target, source);
  CHECK(target.payload() == nullptr);
  CHECK(source.state() == (stored ? State::completed : State::import_failed));
  CHECK(target.state() == source.state());
}

TEST_CASE_FIXTURE(Devices, "the payload may come after the target's approval, but not before sas-confirm") {
  const std::vector<Event> events = approve_at_source();
  CHECK_FALSE(target.on_event(events[1], at(0)));
  CHECK(target.on_event(events[0], at(0)));
  CHECK_FALSE(target.on_event(events[0], at(0)));
  target.approve(at(0));
  CHECK(target.state() == State::transferring);
  CHECK_FALSE(tell_target(R"({"type":"payload","payload_type":"novel","payload":"x"})"));
  CHECK(target.on_event(events[1], at(0)));
  CHECK(target.payload()->data.view() == kTestSecret);
}

TEST_CASE_FIXTURE(Devices, "a second payload does not replace the first") {
  deliver_payload();
  CHECK_FALSE(tell_target(Payload{.data = SecretText("another")}));
  target.approve(at(0));
  CHECK(target.payload()->data.view() == kTestSecret);
}

TEST_CASE_FIXTURE(Devices, "a waiting source drops all but a valid offer") {
  const Offer valid{derive_session_id(session_secret)};
  CHECK_FALSE(tell_source(Offer{random_key()}));
  CHECK_FALSE(tell_source(Abort{}));
  CHECK_FALSE(tell_source(Complete{}));
  for (const char* text : {"not JSON", "[]", "{}", R"({"type":"offer"})"}) CHECK_FALSE(tell_source(text));
  const std::vector<std::function<void(Event&)>> changes = {
      [](Event& event) { event.kind = 1; },
      [](Event& event) { event.tags = {{"p", hex(PublicKey{})}, {"p"}, {}}; },
      [](Event& event) { event.content[60] = event.content[60] == 'A' ? 'B' : 'A'; }};
  for (const auto& change : changes) {
    Event event = say(target_keys, source.public_key(), valid);
    change(event);
    event.sign(target_keys);
    CHECK_FALSE(source.on_event(event, at(0)));
  }
  Event altered = say(target_keys, source.public_key(), valid);
  ++altered.created_at;
  CHECK_FALSE(source.on_event(altered, at(0)));
  altered.id = altered.computed_id();
  CHECK_FALSE(source.on_event(altered, at(0)));

  CHECK_FALSE(tell_source(Offer{random_key(), 3}));
  CHECK_FALSE(source.refused_version());
  CHECK_FALSE(tell_source(Offer{valid.session_id, 2}));
  CHECK(source.refused_version() == 2);
  CHECK(source.state() == State::waiting);
  CHECK(source.take_outgoing().empty());
  CHECK(tell_source(
      concat(R"({"extra":[],"type":"offer","session_id":")", to_hex(valid.session_id.view()), "\"}")));
}

TEST_CASE_FIXTURE(Devices, "the first offer locks the peer") {
  offer();
  Target second(source.invitation({}), {}, at(0));
  second.abort(AbortReason::user_denied, at(0));
  pass(second, source);
  CHECK_FALSE(tell_source(Offer{derive_session_id(session_secret)}));
  CHECK_FALSE(tell_source(Complete{}));
  CHECK(source.state() == State::confirming);
  CHECK(source.code() == target.code());
}

TEST_CASE_FIXTURE(Devices, "a wrong or malformed transcript hash aborts both sides") {
  offer();
  SUBCASE("wrong") {
    tell_target(SasConfirm{random_key()});
  }
  SUBCASE("malformed") {
    tell_target(R"({"type":"sas-confirm","transcript_hash":"xyz"})");
  }
  pass(target, source);
  CHECK(aborted(target, AbortReason::sas_mismatch, false));
  CHECK(aborted(source, AbortReason::sas_mismatch, true));
}

TEST_CASE("every abort reason reaches the other side, and the end is final") {
  for (const AbortReason reason : {AbortReason::sas_mismatch, AbortReason::user_denied, AbortReason::timeout,
                                   AbortReason::protocol_error}) {
    for (const bool from_source : {true, false}) {
      Devices devices;
      devices.deliver_payload();
      Session& first = from_source ? static_cast<Session&>(devices.source) : devices.target;
      Session& second = from_source ? static_cast<Session&>(devices.target) : devices.source;
      first.abort(reason, at(0));
      Devices::pass(first, second);
      second.approve(at(0));
      second.on_time(at(500));
      CHECK(aborted(first, reason, false));
      CHECK(aborted(second, reason, true));
      CHECK(second.take_outgoing().empty());
      CHECK(devices.target.payload() == nullptr);
    }
  }
}

TEST_CASE_FIXTURE(Devices, "an unknown abort reason is a protocol error") {
  CHECK(tell_target(R"({"type":"abort","reason":"novel"})"));
  CHECK(aborted(target, AbortReason::protocol_error, true));
}

TEST_CASE_FIXTURE(Devices, "timeouts") {
  SUBCASE("a source without a peer ends in silence, and takes no late offer") {
    source.on_time(at(119));
    CHECK_FALSE(source.finished());
    pass(target, source, 120);
    CHECK(aborted(source, AbortReason::timeout, false));
    CHECK(source.take_outgoing().empty());
  }
  SUBCASE("a late approval sends the abort, not the payload") {
    offer();
    source.approve(at(120));
    pass(source, target);
    CHECK(aborted(target, AbortReason::timeout, true));
  }
  SUBCASE("the target waits one step for the payload") {
    target.on_event(approve_at_source()[0], at(0));
    target.approve(at(50));
    CHECK(target.deadline() == at(80).steady);
    target.on_time(at(80));
    CHECK(aborted(target, AbortReason::timeout, false));
  }
  SUBCASE("a missing receipt is no failure, and cancels nothing") {
    deliver_payload();
    source.on_time(at(29));
    CHECK_FALSE(source.finished());
    source.on_time(at(30));
    CHECK(source.state() == State::unconfirmed);
    CHECK(source.take_outgoing().empty());
    CHECK(target.on_disconnected(at(40)));
    target.approve(at(100));
    CHECK(target.payload() != nullptr);
  }
}

TEST_CASE_FIXTURE(Devices, "dates lie up to 30 s in the past, and vary") {
  std::set<uint64_t> dates;
  for (int i = 0; i < 40; ++i)
    dates.insert(Target(source.invitation({}), {}, at(0)).take_outgoing()[0].created_at);
  CHECK(dates.size() > 1);
  CHECK(*dates.begin() >= kStartSeconds - 30);
  CHECK(*dates.rbegin() <= kStartSeconds);
}

TEST_CASE("a code keeps its leading zeros") {
  Agreement agreement;
  agreement.sas_input.data()[3] = 42;
  CHECK(agreement.code() == "000042");
}

TEST_CASE("any text survives as a payload, and nothing else is taken") {
  std::string text = "é😀";
  for (int byte = 0; byte < 128; ++byte) text += static_cast<char>(byte);
  const SecretText encoded = encode_message(Payload{PayloadType::bunker, SecretText(text)});
  CHECK(std::get<Payload>(decode_message(encoded.view()).value()).data.view() == text);
  CHECK_THROWS_AS(Source({.data = SecretText("\xff")}, "", {}, at(0)), Failure);
  CHECK_THROWS_AS(Source({.data = SecretText(std::string(65'500, 'x'))}, "", {}, at(0)), Failure);
}

TEST_CASE_FIXTURE(Devices, "the size of a frame is known before it is made") {
  CHECK(publish_frame_bytes(2560) == 3932);
  CHECK(publish_frame_bytes(2561) == 4616);
  CHECK(publish_frame(say(source_keys, target.public_key(), std::string(2560, 'x'))).size() == 3932);
}

TEST_CASE_FIXTURE(Devices, "a link publishes after EOSE, one event at a time") {
  RelayLink link(source);
  const std::vector<Event> events = approve_at_source();
  for (const Event& event : events) link.publish(event);
  const auto answer = [&](const Event& event, bool accepted, const char* reason) {
    link.on_frame(json::Value(json::Array{"OK", hex(event.id), accepted, reason}).dump(), at(5));
  };
  CHECK(link.take_frame() ==
        concat(R"(["REQ","pair",{"kinds":[24134],"#p":[")", hex(source.public_key()), "\"]}]"));
  for (const char* noise : {"", "{}", "[]", R"(["EOSE","other"])", R"(["EVENT","pair",1])"})
    link.on_frame(noise, at(0));
  CHECK_FALSE(link.take_frame());
  link.on_frame(R"(["EOSE","pair"])", at(0));
  CHECK(link.take_frame() == publish_frame(events[0]));
  answer(events[1], true, "");
  CHECK_FALSE(link.take_frame());

  SUBCASE("accepted") {
    answer(events[0], true, "");
    CHECK(link.take_frame() == publish_frame(events[1]));
    answer(events[1], true, "");
    CHECK(link.drained());
  }
  SUBCASE("a refusal holds back the payload") {
    answer(events[0], false, "blocked: \x1b[2J");
    CHECK_FALSE(link.take_frame());
    CHECK_FALSE(has_control_character(link.failure().value()));
  }
  SUBCASE("a refused date is tried once more, without jitter") {
    answer(events[0], false, "invalid: created_at is too old");
    const Event again = Event::from_json(json::parse(link.take_frame().value()).if_array()->at(1));
    CHECK(again.created_at == kStartSeconds + 5);
    CHECK(target.on_event(again, at(5)));
    answer(again, false, "invalid: created_at is too old");
    CHECK(link.failure().value().find("clock") != std::string::npos);
  }
}

}  // namespace
}  // namespace pssp::pairing
