#include "pairing/protocol/derivation.h"

#include "pairing/protocol/nip44.h"
#include "pairing/protocol/secret_text.h"

namespace pssp::pairing {
namespace {

Key derive_key(std::string_view salt, std::string_view input, std::string_view label) {
  return Key::take(crypto::hkdf_sha256(input, salt, label, kKeyBytes).data());
}

}  // namespace

Key derive_session_id(const Key& session_secret) {
  return derive_key("", session_secret.view(), "nostr-pair-session-id");
}

Agreement Agreement::derive(const KeyPair& own, Role own_role, const PublicKey& peer,
                            const Key& session_secret) {
  const Key shared = own.shared_x(peer);
  const Key sas_input = derive_key(session_secret.view(), shared.view(), "nostr-pair-sas-v1");
  const PublicKey& source = own_role == Role::source ? own.public_key() : peer;
  const PublicKey& target = own_role == Role::source ? peer : own.public_key();
  SecretText transcript(derive_session_id(session_secret).view());
  transcript.append(as_view(source)).append(as_view(target)).append(sas_input.view());
  return {nip44::conversation_key(shared), sas_input,
          derive_key(session_secret.view(), transcript.view(), "nostr-pair-transcript-v1")};
}

std::string Agreement::code() const {
  constexpr uint32_t kCodes = 1'000'000;
  // The leading 1 keeps the zeros.
  return std::to_string(kCodes + load_be<uint32_t>(sas_input.view().data()) % kCodes).substr(1);
}

}  // namespace pssp::pairing
