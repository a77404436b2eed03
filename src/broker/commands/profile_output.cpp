#include "broker/commands/profile_output.h"

#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "broker/config/keys.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/crypto/tls.h"
#include "pssp/profile.h"

namespace pssp::commands {
namespace {

const config::Listener& choose_listener(const config::Config& config, std::optional<size_t> place) {
  if (place && (*place < 1 || *place > config.listeners.size())) {
    throw Failure(concat("--listener must be from 1 to ", config.listeners.size()));
  }
  for (size_t i = 0; i < config.listeners.size(); ++i) {
    const config::Listener& listener = config.listeners[i];
    if (listener.protocol == config::Protocol::pssp && place.value_or(i + 1) == i + 1) return listener;
  }
  throw Failure(concat("a profile is for a PSSP listener, and ", place ? "that one" : "every listener",
                       " speaks MQTT; an MQTT client needs only the User Name and the password"));
}

// Where the broker is and how to recognise it.
Profile profile_for_listener(const config::Config& config, const ProfileOptions& options) {
  const config::Listener& listener = choose_listener(config, options.listener);
  if (listener.advertised_address.port == 0) {
    throw Failure("a profile needs a fixed port; set one in the listener's bind or advertised_address");
  }
  Profile profile{.address = listener.advertised_address.to_string()};
  if (listener.security == config::Security::aes_only) {
    profile.pins = {config::pin_of(listener.static_private_key)};
    if (listener.next_static_private_key)
      profile.pins.push_back(config::pin_of(*listener.next_static_private_key));
  } else {
    const bool is_tls = listener.security == config::Security::tls;
    profile.security = is_tls ? Profile::Security::tls : Profile::Security::plaintext;
  }
  if (!options.ca_file.empty()) {
    if (listener.security != config::Security::tls)
      throw Failure("--ca-file is for a tls listener; see --listener");
    crypto::TlsContext::client(options.ca_file);  // Throws unless it holds certificates.
    profile.ca_file = std::filesystem::absolute(options.ca_file);
  }
  const std::string& host = listener.advertised_address.host;
  if (listener.bind.host != host && (host == "127.0.0.1" || host == "::1")) {
    console::remark(
        "pssp-broker: warning: the profile works on this machine only; set the listener's "
        "advertised_address");
  }
  return profile;
}

bool is_profile_of(const std::string& path, const std::string& client_id) {
  try {
    return Profile::load(path).client_id == client_id;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ProfileOutput::ProfileOutput(const config::Config& config, const ProfileOptions& options,
                             const auth::PrincipalSpec& principal, const std::string& password,
                             IfExists if_exists)
    : path_(options.path) {
  if (path_.empty()) return;
  if (path_exists(path_) && (if_exists == IfExists::fail || !is_profile_of(path_, principal.client_id))) {
    throw Failure(concat(printable(path_), " already exists",
                         if_exists == IfExists::fail ? "" : " and is no profile of " + principal.client_id,
                         "; remove it, or give --profile-out another path"));
  }
  Profile profile = profile_for_listener(config, options);
  profile.client_id = principal.client_id;
  profile.username = principal.username;
  profile.password = password;
  std::string staged_path = concat(path_, ".new-", getpid());
  write_private_file(staged_path, profile.to_toml());
  staged_path_ = std::move(staged_path);
}

ProfileOutput::~ProfileOutput() {
  if (!staged_path_.empty()) unlink(staged_path_.c_str());
}

void ProfileOutput::publish() {
  if (path_.empty()) return;
  // From here on it holds a live password, so it stays whatever happens.
  const std::string staged_path = std::exchange(staged_path_, {});
  if (std::rename(staged_path.c_str(), path_.c_str()) != 0) {
    throw_system_failure(concat("the change is stored, but its profile stays in ", printable(staged_path)));
  }
  sync_parent_directory(path_);
}

}  // namespace pssp::commands
