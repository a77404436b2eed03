#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <ostream>

#include "pairing/protocol/hex.h"
#include "pairing/protocol/nip44.h"
#include "pairing/protocol/session.h"

namespace pssp::pairing {

inline constexpr std::string_view kTestSecret = "correct horse battery staple, twice over";
inline constexpr uint64_t kStartSeconds = 1'700'000'000;

inline Now at(int seconds) {
  return {Instant(std::chrono::hours(1) + std::chrono::seconds(seconds)),
          (kStartSeconds + seconds) * 1'000'000};
}

inline Key conversation(const KeyPair& own, const PublicKey& peer) {
  return nip44::conversation_key(own.shared_x(peer));
}

// A correctly signed and encrypted event that says anything.
inline Event say(const KeyPair& from, const PublicKey& to, std::string_view plaintext, int seconds = 0) {
  Event event{.created_at = kStartSeconds + seconds,
              .tags = {{"p", hex(to)}},
              .content = nip44::encrypt(conversation(from, to), plaintext)};
  event.sign(from);
  return event;
}

inline Event say(const KeyPair& from, const PublicKey& to, const Message& message) {
  return say(from, to, encode_message(message).view());
}

// A source and a target whose keys the test knows, joined by hand.
struct Devices {
  KeyPair source_keys = KeyPair::generate();
  KeyPair target_keys = KeyPair::generate();
  Key session_secret = random_key();
  Source source{{.data = SecretText(kTestSecret)}, "a test secret", {}, at(0), source_keys, session_secret};
  Target target{source.invitation({}), {}, at(0), target_keys};

  static void pass(Session& from, Session& to, int seconds = 0) {
    for (const Event& event : from.take_outgoing()) to.on_event(event, at(seconds));
  }
  void offer() { pass(target, source); }
  // Returns sas-confirm and the payload, undelivered.
  std::vector<Event> approve_at_source() {
    offer();
    source.approve(at(0));
    return source.take_outgoing();
  }
  void deliver_payload() {
    for (const Event& event : approve_at_source()) target.on_event(event, at(0));
  }
  template <typename Saying>
  bool tell_source(const Saying& saying) {
    return source.on_event(say(target_keys, source.public_key(), saying), at(0));
  }
  template <typename Saying>
  bool tell_target(const Saying& saying) {
    return target.on_event(say(source_keys, target.public_key(), saying), at(0));
  }
};

}  // namespace pssp::pairing
