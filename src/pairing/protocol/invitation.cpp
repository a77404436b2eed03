#include "pairing/protocol/invitation.h"

#include <algorithm>

#include "common/base/failure.h"
#include "common/base/text.h"
#include "pairing/protocol/hex.h"

namespace pssp::pairing {
namespace {

constexpr std::string_view kUriScheme = "nostrpair://";

[[noreturn]] void throw_malformed_uri(std::string_view cause) {
  throw Failure(concat("malformed pairing URI: ", cause));
}

// Removes what precedes the first `separator`, and the separator; all of `text` if there is none.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string percent_encode(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string encoded;
  for (const uint8_t byte : text) {
    if (std::isalnum(byte) != 0) {
      encoded += static_cast<char>(byte);
    } else {
      encoded += {'%', kDigits[byte >> 4], kDigits[byte & 0x0f]};
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      decoded += text[i];
      continue;
    }
    const std::optional<std::string> byte = from_hex(text.substr(i + 1, 2));
    if (!byte || byte->empty()) throw_malformed_uri("a relay has a broken percent escape");
    decoded += *byte;
    i += 2;
  }
  return decoded;
}

RelayUrl relay_parameter(std::string_view value) {
  const std::string url = percent_decode(value);
  try {
    return RelayUrl::parse(url);
  } catch (const Failure&) {
    // Not quoted: where an `&` was lost, the value holds the secret.
    throw_malformed_uri("a relay is not a ws:// or wss:// URL with a host");
  }
}

}  // namespace

RelayUrl RelayUrl::parse(std::string_view text) {
  const auto refuse = [text](std::string_view cause) {
    return Failure(concat("the relay URL \"", printable(text, 100), "\" ", cause));
  };
  if (text.substr(0, text.find_first_of("/?", 6)).find('@') != std::string_view::npos) {
    throw Failure("a relay URL must not hold a user name or password");
  }
  if (!std::all_of(text.begin(), text.end(), [](char c) { return c > ' ' && c < 0x7f && c != '#'; })) {
    throw refuse("must be printable ASCII without spaces or a #fragment");
  }
  const bool tls = text.starts_with("wss://");
  if (!tls && !text.starts_with("ws://")) throw refuse("must start with ws:// or wss://");
  const std::string_view rest = text.substr(text.find('/') + 2);
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?"));
  const std::string_view target = rest.substr(authority.size());
  const bool has_port = !authority.ends_with(']') && authority.find(':') != std::string_view::npos;
  const std::optional<Address> address = Address::parse(concat(authority, has_port ? ""
                                                                          : tls    ? ":443"
                                                                                   : ":80"));
  if (!address || address->port == 0) throw refuse("needs a host, and a port from 1 to 65535 if it has one");
  return {std::string(text), tls, *address, concat(target.starts_with('/') ? "" : "/", target)};
}

Invitation Invitation::parse(std::string_view uri) {
  if (uri.size() > kMaxUriBytes)
    throw_malformed_uri(concat("it is longer than ", kMaxUriBytes, " characters"));
  if (!uri.starts_with(kUriScheme)) throw_malformed_uri(concat("it must start with ", kUriScheme));
  std::string_view query = uri.substr(kUriScheme.size());
  const std::string_view source = take_until(query, '?');
  if (query.empty()) throw_malformed_uri("it has no query");

  std::string_view secret;
  std::vector<std::string_view> relays;
  while (!query.empty()) {
    std::string_view value = take_until(query, '&');
    const std::string_view name = take_until(value, '=');
    if (name == "secret") secret = value;
    if (name == "relay") relays.push_back(value);
    // Before all else, since another version may define the rest differently.
    if (name == "v" && value != "1") {
      throw Failure("the pairing URI is for a version other than 1: update this program");
    }
  }

  Invitation invitation;
  if (!read_hex(source, invitation.source)) throw_malformed_uri("the key must be 64 lower-case hex digits");
  if (!is_on_curve(invitation.source)) throw_malformed_uri("the key is not a point of secp256k1");
  if (!read_hex(secret, {invitation.session_secret.data(), kKeyBytes})) {
    throw_malformed_uri("it needs a secret of 64 lower-case hex digits (in a shell, put the URI in quotes)");
  }
  if (secret.find_first_not_of('0') == std::string_view::npos) throw_malformed_uri("the secret is all zeros");
  if (relays.empty()) throw_malformed_uri("it names no relay (in a shell, put the URI in quotes)");
  for (const std::string_view relay : relays) invitation.relays.push_back(relay_parameter(relay));
  return invitation;
}

SecretText Invitation::to_uri() const {
  SecretText uri(kUriScheme);
  uri.append(hex(source)).append("?secret=").append_hex(session_secret.view());
  for (const RelayUrl& relay : relays) uri.append("&relay=").append(percent_encode(relay.text));
  if (uri.append("&v=1").size() > kMaxUriBytes) {
    throw Failure(concat("the relay URLs make the pairing URI longer than ", kMaxUriBytes, " characters"));
  }
  return uri;
}

}  // namespace pssp::pairing
