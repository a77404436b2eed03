// A relay that drops, reorders, repeats, reflects, alters and injects events, with users who approve only
// when the two screens show the same code.

#include <random>

#include "devices.h"

namespace pssp::pairing {
namespace {

class HostileRelay {
 public:
  HostileRelay(uint32_t seed, bool saw_qr_code) : random_(seed), saw_qr_code_(saw_qr_code) {}

  void run() {
    for (int turn = 0; turn < 60 && !(devices_.source.finished() && devices_.target.finished()); ++turn) {
      collect(devices_.source);
      collect(devices_.target);
      Session& victim = pick(2) == 0 ? static_cast<Session&>(devices_.source) : devices_.target;
      victim.on_event(next_event(victim), at(0));
      act_as_users();
    }
  }

  const std::optional<std::string>& stored() const { return stored_; }
  bool became_the_peer() const { return became_the_peer_; }

 private:
  size_t pick(size_t choices) { return random_() % choices; }

  void collect(Session& session) {
    for (Event& event : session.take_outgoing()) {
      CHECK(publish_frame(event).find(kTestSecret) == std::string::npos);
      if (const auto plaintext = nip44::decrypt(conversation(keys_, event.author), event.content)) {
        became_the_peer_ = true;
        CHECK(std::holds_alternative<Abort>(decode_message(plaintext->view()).value()));
      }
      seen_.push_back(std::move(event));
    }
  }

  Event next_event(const Session& victim) {
    Event event = seen_[pick(seen_.size())];
    const size_t move = pick(8);
    if (move < 4) return event;
    if (move < 6) {
      alter(event, victim);
      return event;
    }
    event = say(keys_, victim.public_key(), invented_message(victim));
    if (pick(3) == 0) {
      event.author =
          &victim == &devices_.source ? devices_.target.public_key() : devices_.source.public_key();
      event.id = event.computed_id();
    }
    return event;
  }

  void alter(Event& event, const Session& victim) {
    const size_t field = pick(4);
    if (field == 0) event.content[pick(event.content.size())] ^= 1;
    if (field == 1) event.content = seen_[pick(seen_.size())].content;
    if (field == 2) event.tags = {{"p", hex(victim.public_key())}};
    if (field == 3) ++event.created_at;
    const size_t repair = pick(3);
    if (repair == 0) event.id = event.computed_id();
    if (repair == 1) event.sign(keys_);
  }

  Message invented_message(const Session& victim) {
    const Key secret = saw_qr_code_ ? devices_.session_secret : random_key();
    const std::array<Message, 5> messages = {
        Offer{derive_session_id(secret)},
        SasConfirm{Agreement::derive(keys_, Role::source, victim.public_key(), secret).transcript_hash},
        Payload{.data = SecretText("planted")}, Complete{}, Abort{}};
    return messages.at(pick(messages.size()));
  }

  void act_as_users() {
    Source& source = devices_.source;
    Target& target = devices_.target;
    if (source.state() == State::confirming) {
      // Once in a million, a stranger's code is the same by chance; that is the protocol's stated risk.
      source.code() == target.code() ? source.approve(at(0)) : source.abort(AbortReason::sas_mismatch, at(0));
    }
    if (pick(2) == 0) target.approve(at(0));
    if (const Payload* payload = target.payload()) {
      stored_ = payload->data.view();
      target.complete(true, at(0));
    }
    // Nobody but the target can make either of them believe in a success, or in the other's abort.
    if (source.state() == State::completed) CHECK(stored_);
    CHECK(target.state() != State::aborted);
  }

  std::mt19937 random_;
  bool saw_qr_code_;
  Devices devices_;
  KeyPair keys_ = KeyPair::generate();
  std::vector<Event> seen_;
  std::optional<std::string> stored_;
  bool became_the_peer_ = false;
};

TEST_CASE("a hostile relay neither obtains nor plants a secret") {
  for (const bool saw_qr_code : {false, true}) {
    int completed = 0;
    int intruded = 0;
    for (uint32_t seed = 0; seed < 60; ++seed) {
      INFO("seed ", seed, ", saw the QR code: ", saw_qr_code);
      HostileRelay relay(seed, saw_qr_code);
      relay.run();
      if (relay.stored()) CHECK(*relay.stored() == kTestSecret);
      completed += relay.stored() ? 1 : 0;
      intruded += relay.became_the_peer() ? 1 : 0;
    }
    // Otherwise the runs would prove nothing.
    CHECK(completed > 20);
    CHECK((intruded > 0) == saw_qr_code);
  }
}

}  // namespace
}  // namespace pssp::pairing
