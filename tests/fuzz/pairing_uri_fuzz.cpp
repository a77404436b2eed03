// The pairing URI and the relay URLs in it.

#include "common/base/failure.h"
#include "common/base/text.h"
#include "fuzz.h"
#include "pairing/protocol/invitation.h"

namespace pssp::fuzz {

void run(std::string_view input) {
  pairing::Invitation invitation;
  pairing::SecretText uri;
  try {
    invitation = pairing::Invitation::parse(input);
    uri = invitation.to_uri();
  } catch (const Failure& failure) {
    require(is_valid_utf8(failure.what()) && !has_control_character(failure.what()));
    return;
  }
  require(pairing::Invitation::parse(uri.view()).to_uri().view() == uri.view());
  for (const pairing::RelayUrl& relay : invitation.relays) {
    // These go into an HTTP request.
    require(relay.target.starts_with('/') && relay.target.find_first_of(" \r\n") == std::string::npos);
    require(Address::parse(relay.address.to_string()) == relay.address);
  }
}

}  // namespace pssp::fuzz
