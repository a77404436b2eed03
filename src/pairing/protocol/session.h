#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "pairing/protocol/derivation.h"
#include "pairing/protocol/event.h"
#include "pairing/protocol/invitation.h"
#include "pairing/protocol/message.h"

// The two state machines of NIP-AB version 1. They are handed events, their user's decisions and the time,
// and leave events to publish. Each belongs to one thread.
namespace pssp::pairing {

enum class State {
  // Source: for an offer.
  waiting,
  // The code is known. Source: for its user. Target: for the source's user.
  confirming,
  // Target: for its user.
  awaiting_confirmation,
  // Target: for the payload.
  transferring,
  // Source: for the target's receipt. Target: for its caller to store the payload.
  payload_exchanged,
  // The rest are final, and every secret has been wiped.
  completed,
  // Source: the payload was sent and no receipt came, which the protocol does not count as a failure.
  unconfirmed,
  // The target could not store the payload.
  import_failed,
  aborted,
};

struct Timeouts {
  // From the session's creation. It alone bounds the waits for a person.
  Duration total = std::chrono::seconds(120);
  // For the payload once both users have agreed, and for the receipt.
  Duration step = std::chrono::seconds(30);
};

struct AbortRecord {
  AbortReason reason = AbortReason::protocol_error;
  bool by_peer = false;
  State during = State::waiting;
};

class Session {
 public:
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  State state() const { return state_; }
  bool finished() const { return state_ >= State::completed; }
  // Set in State::aborted.
  const std::optional<AbortRecord>& abort_record() const { return abort_record_; }
  const PublicKey& public_key() const { return public_key_; }
  // The six digits; empty before there is a peer, and after the end.
  std::string code() const;
  // When on_time() next has something to do.
  Instant deadline() const { return finished() ? kNever : std::min(total_deadline_, step_deadline_); }

  // Whether it was accepted. Any other event has no effect at all.
  bool on_event(const Event& event, Now now);
  void on_time(Now now);
  // The user says that the codes match. Ignored unless the session is waiting for that, and in time.
  virtual void approve(Now now) = 0;
  // Tells the peer, if there is one. Ignored after the end.
  void abort(AbortReason reason, Now now);
  // No more events can arrive. Returns false if the session needed one, and has ended for that reason.
  virtual bool on_disconnected(Now now) = 0;

  // To be published in this order.
  std::vector<Event> take_outgoing() { return std::exchange(outgoing_, {}); }
  // One of our events without the jitter in its date, for a relay that refused that. Empty after the end.
  std::optional<Event> redated(Event event, Now now) const;

 protected:
  // All that is secret, so that one reset() wipes it.
  struct Secrets {
    KeyPair keys;
    Key session_secret;
    std::optional<Agreement> agreement;
    // Source: until it is sent. Target: from approval until it is stored.
    std::optional<Payload> payload;
    // Target: a payload that came before approval, still encrypted.
    std::optional<SecretText> held_content;
  };

  Session(State state, const KeyPair& keys, const Key& session_secret, const Timeouts& timeouts, Now now);

  // For an authentic, new, decrypted message other than an abort. Returns whether it suits the state.
  virtual bool accept(Message&& message, const Event& event, Now now) = 0;
  virtual void on_deadline(Now now) { abort(AbortReason::timeout, now); }

  Secrets& secrets() { return secrets_.value(); }
  const Secrets& secrets() const { return secrets_.value(); }
  void lock_peer(const PublicKey& peer, Role own_role);
  void send(const Message& message, Now now);
  void enter(State state);
  void enter_timed_step(State state, Now now);

 private:
  State state_;
  PublicKey public_key_;
  std::optional<PublicKey> peer_;
  std::optional<Secrets> secrets_;
  std::optional<AbortRecord> abort_record_;
  Duration step_;
  Instant total_deadline_;
  Instant step_deadline_ = kNever;
  // Each acceptance advances the session, so there are never more than a few.
  std::vector<EventId> accepted_;
  std::vector<Event> outgoing_;
};

// Holds the secret, and shows the QR code.
class Source final : public Session {
 public:
  // `description` tells the target's user what the payload is, and is sent only after approve().
  // Throws a Failure if either is not UTF-8, or too long for the protocol. Only tests pass the keys.
  Source(Payload payload, std::string description, const Timeouts& timeouts, Now now,
         const KeyPair& keys = KeyPair::generate(), const Key& session_secret = random_key());

  // Not after the end.
  Invitation invitation(std::vector<RelayUrl> relays) const;
  // The version of an offer that knew the session secret but was refused. The user has to be told.
  std::optional<uint64_t> refused_version() const { return refused_version_; }

  void approve(Now now) override;
  bool on_disconnected(Now now) override;

 private:
  bool accept(Message&& message, const Event& event, Now now) override;
  void on_deadline(Now now) override;

  std::string description_;
  std::optional<uint64_t> refused_version_;
};

// Has scanned the QR code. Its offer is outgoing from the start.
class Target final : public Session {
 public:
  Target(const Invitation& invitation, const Timeouts& timeouts, Now now,
         const KeyPair& keys = KeyPair::generate());

  // What the source says that it is sending, if anything. Untrusted text.
  const std::string& description() const { return description_; }
  // Null except in State::payload_exchanged.
  const Payload* payload() const;
  // Ends that state, wipes the payload, and sends the receipt.
  void complete(bool stored, Now now);

  void approve(Now now) override;
  bool on_disconnected(Now now) override;

 private:
  bool accept(Message&& message, const Event& event, Now now) override;
  void open_held_payload();

  std::string description_;
};

}  // namespace pssp::pairing
