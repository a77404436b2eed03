#include "pairing/protocol/session.h"

#include <algorithm>

#include "common/base/failure.h"
#include "common/base/text.h"
#include "pairing/protocol/hex.h"
#include "pairing/protocol/nip44.h"

namespace pssp::pairing {
namespace {

// Dates are blurred by this much, so that they do not link the two sides' events.
constexpr uint64_t kMaxJitterSeconds = 30;

uint64_t jitter_seconds() {
  return load_be<uint64_t>(random_key().view().data()) % (kMaxJitterSeconds + 1);
}

}  // namespace

Session::Session(State state, const KeyPair& keys, const Key& session_secret, const Timeouts& timeouts,
                 Now now)
    : state_(state),
      public_key_(keys.public_key()),
      secrets_(Secrets{keys, session_secret}),
      step_(timeouts.step),
      total_deadline_(now.steady + timeouts.total) {}

std::string Session::code() const {
  return secrets_ && secrets_->agreement ? secrets_->agreement->code() : "";
}

bool Session::on_event(const Event& event, Now now) {
  on_time(now);
  if (finished() || !event.is_authentic()) return false;
  if (std::find(accepted_.begin(), accepted_.end(), event.id) != accepted_.end()) return false;
  if (event.kind != kPairingKind || !event.is_addressed_to(public_key_)) return false;
  if (peer_ && event.author != *peer_) return false;

  const std::optional<SecretText> plaintext =
      nip44::decrypt(nip44::conversation_key(secrets().keys.shared_x(event.author)), event.content);
  if (!plaintext) return false;
  std::optional<Message> message = decode_message(plaintext->view(), PayloadData::leave_out);
  if (!message) return false;

  if (const Abort* abort = std::get_if<Abort>(&*message)) {
    if (!peer_) return false;
    abort_record_ = {.reason = abort->reason, .by_peer = true, .during = state_};
    enter(State::aborted);
  } else if (!accept(std::move(*message), event, now)) {
    return false;
  }
  accepted_.push_back(event.id);
  return true;
}

void Session::on_time(Now now) {
  if (now.steady >= deadline()) on_deadline(now);
}

void Session::abort(AbortReason reason, Now now) {
  if (finished()) return;
  if (peer_) send(Abort{reason}, now);
  abort_record_ = {.reason = reason, .by_peer = false, .during = state_};
  enter(State::aborted);
}

std::optional<Event> Session::redated(Event event, Now now) const {
  if (finished()) return std::nullopt;
  event.created_at = now.unix_ms() / 1000;
  event.sign(secrets().keys);
  return event;
}

void Session::lock_peer(const PublicKey& peer, Role own_role) {
  peer_ = peer;
  secrets().agreement = Agreement::derive(secrets().keys, own_role, peer, secrets().session_secret);
}

void Session::send(const Message& message, Now now) {
  const Key& key = secrets().agreement.value().conversation_key;
  Event event{.created_at = now.unix_ms() / 1000 - jitter_seconds(),
              .tags = {{"p", hex(peer_.value())}},
              .content = nip44::encrypt(key, encode_message(message).view())};
  event.sign(secrets().keys);
  outgoing_.push_back(std::move(event));
}

void Session::enter(State state) {
  state_ = state;
  step_deadline_ = kNever;
  if (finished()) secrets_.reset();
}

void Session::enter_timed_step(State state, Now now) {
  enter(state);
  step_deadline_ = now.steady + step_;
}

Source::Source(Payload payload, std::string description, const Timeouts& timeouts, Now now,
               const KeyPair& keys, const Key& session_secret)
    : Session(State::waiting, keys, session_secret, timeouts, now), description_(std::move(description)) {
  if (!is_valid_utf8(description_) || description_.size() > kMaxDescriptionBytes) {
    throw Failure(
        concat("a payload's description must be at most ", kMaxDescriptionBytes, " bytes of UTF-8"));
  }
  if (!is_valid_utf8(payload.data.view())) throw Failure("a pairing payload must be UTF-8");
  if (encode_message(payload).size() > nip44::kMaxPlaintextBytes) {
    throw Failure(concat("the payload is too large: pairing carries at most ", nip44::kMaxPlaintextBytes,
                         " bytes, including their encoding"));
  }
  secrets().payload = std::move(payload);
}

Invitation Source::invitation(std::vector<RelayUrl> relays) const {
  return {public_key(), secrets().session_secret, std::move(relays)};
}

bool Source::accept(Message&& message, const Event& event, Now /*now*/) {
  if (const Offer* offer = std::get_if<Offer>(&message); offer != nullptr && state() == State::waiting) {
    if (!same_key(offer->session_id, derive_session_id(secrets().session_secret))) return false;
    if (offer->version != kProtocolVersion) {
      refused_version_ = offer->version;
      return false;
    }
    lock_peer(event.author, Role::source);
    enter(State::confirming);
    return true;
  }
  const Complete* receipt = std::get_if<Complete>(&message);
  if (receipt == nullptr || state() != State::payload_exchanged) return false;
  enter(receipt->success ? State::completed : State::import_failed);
  return true;
}

void Source::approve(Now now) {
  on_time(now);
  if (state() != State::confirming) return;
  send(SasConfirm{secrets().agreement->transcript_hash, description_}, now);
  send(std::exchange(secrets().payload, std::nullopt).value(), now);
  enter_timed_step(State::payload_exchanged, now);
}

// An abort now would cancel a target whose user is merely slow.
void Source::on_deadline(Now now) {
  state() == State::payload_exchanged ? enter(State::unconfirmed) : Session::on_deadline(now);
}

bool Source::on_disconnected(Now now) {
  if (state() == State::payload_exchanged) enter(State::unconfirmed);
  if (finished()) return true;
  abort(AbortReason::protocol_error, now);
  return false;
}

Target::Target(const Invitation& invitation, const Timeouts& timeouts, Now now, const KeyPair& keys)
    : Session(State::confirming, keys, invitation.session_secret, timeouts, now) {
  lock_peer(invitation.source, Role::target);
  send(Offer{derive_session_id(invitation.session_secret)}, now);
}

bool Target::accept(Message&& message, const Event& event, Now now) {
  if (auto* confirm = std::get_if<SasConfirm>(&message); confirm != nullptr && state() == State::confirming) {
    if (confirm->transcript_hash &&
        same_key(*confirm->transcript_hash, secrets().agreement->transcript_hash)) {
      description_ = std::move(confirm->description);
      enter(State::awaiting_confirmation);
    } else {
      abort(AbortReason::sas_mismatch, now);
    }
    return true;
  }
  const bool expected = state() == State::awaiting_confirmation || state() == State::transferring;
  if (!std::holds_alternative<Payload>(message) || !expected || secrets().held_content) return false;
  secrets().held_content.emplace(event.content);
  if (state() == State::transferring) open_held_payload();
  return true;
}

void Target::approve(Now now) {
  on_time(now);
  if (state() != State::awaiting_confirmation) return;
  secrets().held_content ? open_held_payload() : enter_timed_step(State::transferring, now);
}

// It decrypted and decoded when it was accepted, so it does again.
void Target::open_held_payload() {
  const SecretText plaintext =
      nip44::decrypt(secrets().agreement->conversation_key, secrets().held_content->view()).value();
  secrets().payload = std::get<Payload>(decode_message(plaintext.view()).value());
  enter(State::payload_exchanged);
}

const Payload* Target::payload() const {
  return state() == State::payload_exchanged ? &secrets().payload.value() : nullptr;
}

void Target::complete(bool stored, Now now) {
  PSSP_CHECK(state() == State::payload_exchanged);
  send(Complete{stored}, now);
  enter(stored ? State::completed : State::import_failed);
}

bool Target::on_disconnected(Now now) {
  if (finished() || secrets().held_content) return true;
  abort(AbortReason::protocol_error, now);
  return false;
}

}  // namespace pssp::pairing
