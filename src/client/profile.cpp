#include "pssp/profile.h"

#include <cstdlib>

#include "client/errors.h"
#include "common/base/address.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/crypto/keys.h"
#include "common/toml/table.h"
#include "common/wire/topic.h"

namespace pssp {
namespace {

using client::configuration_error;
using Security = Profile::Security;

constexpr std::array<std::string_view, 3> kSecurityNames{"aes-only", "tls", "plaintext"};

constexpr auto kTextKeys = std::to_array<std::pair<std::string_view, std::string Profile::*>>({
    {"address", &Profile::address},
    {"ca_file", &Profile::ca_file},
    {"server_name", &Profile::server_name},
    {"client_id", &Profile::client_id},
    {"username", &Profile::username},
    {"password", &Profile::password},
});

Profile read_profile(const toml::Table& table) {
  table.allow_only(
      {"address", "security", "pins", "ca_file", "server_name", "client_id", "username", "password"});
  Profile profile;
  profile.address = table.address("address").to_string();
  table.read("security", profile.security, {kSecurityNames[0], kSecurityNames[1], kSecurityNames[2]});
  profile.pins = table.strings("pins");
  if (table.has("ca_file")) profile.ca_file = table.path("ca_file");
  if (table.has("server_name")) profile.server_name = table.string("server_name");
  profile.client_id = table.string("client_id");
  profile.username = table.string("username");
  profile.password = table.string("password");
  return profile;
}

// A line whose value is both TOML and JSON.
std::string profile_line(std::string_view key, const json::Value& value) {
  std::string line = concat(key, " = ");
  for (const char byte : value.dump()) line += byte == '\x7f' ? "\\u007f" : std::string(1, byte);
  return line + '\n';
}

}  // namespace

Profile Profile::load(const std::string& path) {
  try {
    const toml::TomlDocument document(path);
    Profile profile = read_profile(toml::Table(document));
    profile.validate();
    return profile;
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  } catch (const Error& error) {
    throw configuration_error(concat(printable(path), ": ", error.what()));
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
  const std::optional<Address> parsed = Address::parse(trim(address));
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
