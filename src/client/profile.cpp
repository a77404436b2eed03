#include "pssp/profile.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include <toml.hpp>

#include "base/address.h"
#include "base/file.h"
#include "base/text.h"
#include "client/errors.h"
#include "crypto/keys.h"
#include "wire/topic.h"

namespace pssp {
namespace {

using client::configuration_error;
using Security = Profile::Security;

constexpr size_t kMaxProfileBytes = 16 * kKiB;
// toml11 recurses once for each of [ { and . with no limit of its own.
constexpr ptrdiff_t kMaxNestingMarks = 256;
constexpr std::array<std::string_view, 3> kSecurityNames{"aes-only", "tls", "plaintext"};

constexpr auto kTextKeys = std::to_array<std::pair<std::string_view, std::string Profile::*>>({
    {"address", &Profile::address},
    {"ca_file", &Profile::ca_file},
    {"server_name", &Profile::server_name},
    {"client_id", &Profile::client_id},
    {"username", &Profile::username},
    {"password", &Profile::password},
});

// toml11's messages quote the offending line, which may hold the password, so only its number is kept.
toml::value parse_profile_toml(const std::string& text) {
  if (!is_valid_utf8(text)) throw configuration_error("it is not UTF-8 text");
  const auto nests = [](char mark) { return mark == '[' || mark == '{'; };
  const auto nested_too_deep = [&] {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (std::count(line.begin(), line.end(), '.') > kMaxNestingMarks) return true;
    }
    return std::count_if(text.begin(), text.end(), nests) > kMaxNestingMarks;
  };
  if (nested_too_deep()) throw configuration_error("it is nested too deeply");
  try {
    std::istringstream stream(text + '\n');
    return toml::parse(stream);
  } catch (const toml::exception& error) {
    throw configuration_error(concat("line ", error.location().line(),
                                     " is not valid TOML: expected key = \"value\", each key once"));
  } catch (const std::exception&) {
    throw configuration_error("it is not valid TOML");
  }
}

void read_profile_key(Profile& profile, const std::string& key, const toml::value& value) {
  const auto refuse = [&](std::string_view problem) {
    return configuration_error(concat("line ", value.location().line(), ": ", printable(key, 40), problem));
  };
  if (key == "pins") {
    if (!value.is_array()) throw refuse(" must be a list of strings");
    for (const toml::value& pin : value.as_array()) {
      if (!pin.is_string()) throw refuse(" must be a list of strings");
      profile.pins.push_back(pin.as_string().str);
    }
    return;
  }
  if (key == "security") {
    const auto* name = std::find(kSecurityNames.begin(), kSecurityNames.end(),
                                 value.is_string() ? value.as_string().str : std::string());
    if (name == kSecurityNames.end()) throw refuse(R"( must be "aes-only", "tls" or "plaintext")");
    profile.security = static_cast<Security>(name - kSecurityNames.begin());
    return;
  }
  for (const auto& [name, member] : kTextKeys) {
    if (key != name) continue;
    if (!value.is_string()) throw refuse(" must be a string in quotes");
    profile.*member = value.as_string().str;
    return;
  }
  throw refuse(
      " is unknown; the keys are address, security, pins, ca_file, server_name, client_id, username and "
      "password");
}

// A line whose value is both TOML and JSON.
std::string profile_line(std::string_view key, const json::Value& value) {
  std::string line = concat(key, " = ");
  for (const char byte : value.dump()) line += byte == '\x7f' ? "\\u007f" : std::string(1, byte);
  return line + '\n';
}

}  // namespace

Profile Profile::load(const std::string& path) {
  std::string text;
  try {
    text = read_file(path, kMaxProfileBytes);
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  }
  try {
    Profile profile;
    const toml::value document = parse_profile_toml(text);
    for (const auto& [key, value] : document.as_table()) read_profile_key(profile, key, value);
    if (!profile.ca_file.empty()) profile.ca_file = resolve_beside(path, profile.ca_file);
    profile.validate();
    return profile;
  } catch (const Error& error) {
    throw configuration_error(concat("profile ", printable(path), ": ", error.what()));
  }
}

Profile Profile::from_environment() {
  const char* path = std::getenv("PSSP_PROFILE");
  if (path == nullptr || *path == '\0') throw configuration_error("PSSP_PROFILE does not name a profile");
  return load(path);
}

void Profile::validate() const {
  const auto require = [](bool condition, const std::string& message) {
    if (!condition) throw configuration_error(message);
  };
  for (const auto& [name, member] : kTextKeys) {
    require(is_valid_utf8(this->*member) && (this->*member).find('\0') == std::string::npos,
            concat(name, " must be UTF-8 text without NUL"));
  }
  const std::optional<Address> parsed = Address::parse(address);
  require(parsed && parsed->port != 0, R"(address must be "host:port" or "[IPv6]:port")");
  if (security == Security::aes_only) {
    require(!pins.empty(), "pins must list the broker's public key");
    for (const std::string& pin : pins) {
      require(crypto::key_from_text(pin).has_value(),
              "each of pins must be 32 bytes in base64url (43 characters)");
    }
  } else {
    // Whoever wrote one down believes that it is checked.
    require(pins.empty(), R"(pins applies only to security = "aes-only")");
  }
  require(security == Security::tls || (ca_file.empty() && server_name.empty()),
          R"(ca_file and server_name apply only to security = "tls")");
  require(wire::is_valid_name(client_id), concat("client_id must be ", wire::kNameRule));
  require(wire::is_valid_name(username), concat("username must be ", wire::kNameRule));
  require(!password.empty(), "password is missing");
}

std::string Profile::to_toml() const {
  validate();
  std::string text = profile_line("address", address);
  text += profile_line("security", kSecurityNames.at(static_cast<size_t>(security)));
  if (!pins.empty()) text += profile_line("pins", pins);
  for (const auto& [name, member] : kTextKeys) {
    if (name != "address" && !(this->*member).empty()) text += profile_line(name, this->*member);
  }
  return text;
}

void Profile::save(const std::string& path) const {
  try {
    write_private_file(path, to_toml(), IfExists::replace);
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  }
}

}  // namespace pssp
