// What a peer can send: NIP-44 content, the message inside it, and the envelope inside a payload.

#include "common/base/failure.h"
#include "common/base/text.h"
#include "fuzz.h"
#include "pairing/commands/parcel.h"
#include "pairing/protocol/nip44.h"

namespace pssp::fuzz {

void run(std::string_view input) {
  using namespace pairing;
  const Key key;
  if (nip44::decrypt(key, input)) require(nip44::is_well_formed(input));
  if (!input.empty() && input.size() <= nip44::kMaxPlaintextBytes) {
    require(nip44::decrypt(key, nip44::encrypt(key, input, key)).value().view() == input);
  }
  if (const std::optional<Message> message = decode_message(input)) {
    const SecretText encoded = encode_message(*message);
    require(encode_message(decode_message(encoded.view()).value()).view() == encoded.view());
  }
  std::string shown;
  try {
    shown = pairing::commands::unpack({.data = SecretText(input)}, "profile").description;
  } catch (const Failure& failure) {
    shown = failure.what();
  }
  require(is_valid_utf8(shown) && !has_control_character(shown));
}

}  // namespace pssp::fuzz
