#include "cli/provision.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <memory>

#include "cli/arguments.h"
#include "cli/principal_text.h"
#include "client/management_json.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/console/console.h"
#include "common/wire/topic.h"

namespace pssp::cli {
namespace {

// The new profile may be kept anywhere.
std::string absolute_path(const std::string& path) {
  const std::unique_ptr<char, decltype(&free)> resolved(realpath(path.c_str(), nullptr), free);
  if (!resolved) throw_system_failure(concat("cannot find ", printable(path)));
  return resolved.get();
}

// The password is shown once, so a path that cannot work is refused before the broker is asked.
void check_writable(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    throw Failure(concat("cannot write a profile to ", printable(path), ": it is not a regular file"));
  }
  if (access(parent_directory(path).c_str(), W_OK | X_OK) != 0) {
    throw_system_failure(concat("cannot write a profile to ", printable(path)));
  }
}

// What a command has done to a principal.
struct Change {
  ProvisionResult result;
  std::string headline;
  bool is_dry_run = false;
};

// MQTT has no field for the client ID, so its User Name carries both.
std::string mqtt_user_name(const ProvisionResult& result) {
  return concat(result.client_id, '/', result.username);
}

json::Object change_to_json(const ProvisionResult& result, bool for_mqtt) {
  json::Object object{{"clientId", result.client_id}, {"username", result.username}};
  if (for_mqtt) object.set("mqttUserName", mqtt_user_name(result));
  if (!result.password.empty()) object.set("password", result.password);
  object.set("created", result.created);
  if (result.removed) object.set("removed", client::to_json(*result.removed));
  if (!result.previous_username.empty()) object.set("previousUsername", result.previous_username);
  if (!result.previous_kind.empty()) object.set("previousKind", result.previous_kind);
  if (result.previous_expires_unix_ms != 0) object.set("previousExpiresAt", result.previous_expires_unix_ms);
  if (!result.previous_grants.empty())
    object.set("previousGrants", client::grants_to_json(result.previous_grants));
  return object;
}

void print_losses(const Change& change) {
  const ProvisionResult& result = change.result;
  const char* verb = change.is_dry_run ? "Would replace" : "Replaced";
  if (!result.previous_username.empty()) {
    console::print(concat(verb, " the username ", printable(result.previous_username), " with ",
                          printable(result.username)));
  }
  if (!result.previous_kind.empty())
    console::print(concat(verb, " the kind ", printable(result.previous_kind)));
  if (result.previous_expires_unix_ms != 0)
    console::print(concat(verb, " the expiry at ", console::format_time(result.previous_expires_unix_ms)));
  if (!result.previous_grants.empty())
    console::print(concat(verb, " the options of grants: ", describe_grants(result.previous_grants)));
  if (!result.removed) return;
  for (const std::string& line :
       describe_removed(*result.removed, change.is_dry_run ? "Would remove" : "Removed"))
    console::print(line);
  say("provision replaces all of a principal; rotate-password, grant and revoke change one thing");
}

void print_change(const Change& change, const CredentialFlags& output, bool as_json, bool with_password) {
  const ProvisionResult& result = change.result;
  if (as_json) {
    console::print(change_to_json(result, output.mqtt).dump());
    return;
  }
  console::print(concat(change.headline, ' ', printable(result.client_id)));
  print_losses(change);
  const bool shows_password = with_password && !result.password.empty();
  if (output.mqtt) {
    console::print(concat("MQTT Client Identifier: ", printable(result.client_id)));
    console::print(concat("MQTT User Name: ", printable(mqtt_user_name(result))));
  } else if (shows_password) {
    console::print(concat("Username: ", printable(result.username)));
  }
  if (shows_password) console::print(concat("Password (shown once): ", printable(result.password)));
}

// Makes the change, and prints its password or writes it to a profile.
void hand_over(const std::function<Change()>& make_change, const CredentialFlags& output, bool as_json) {
  if (output.profile_out.empty()) {
    print_change(make_change(), output, as_json, /*with_password=*/true);
    return;
  }

  Profile profile = output.endpoint.resolve();
  check_writable(output.profile_out);
  const Change change = make_change();
  profile.client_id = change.result.client_id;
  profile.username = change.result.username;
  profile.password = change.result.password;
  try {
    profile.save(output.profile_out);
  } catch (const Error&) {
    print_change(change, output, as_json, /*with_password=*/true);
    throw;
  }
  print_change(change, output, as_json, /*with_password=*/false);
  if (!as_json) console::print(concat("Wrote its profile to ", printable(output.profile_out)));
}

}  // namespace

ManagementOptions ManagementFlags::resolve() const {
  ManagementOptions options = ManagementOptions::from_environment();
  if (!host.empty()) options.host = host;
  if (port != 0) options.port = port;
  if (!service_id.empty()) options.service_id = service_id;
  if (!private_key_file.empty()) options.private_key_file = private_key_file;
  if (!pins.empty()) options.pins = pins;
  if (timeout_ms != 0) options.timeout = std::chrono::milliseconds(timeout_ms);
  return options;
}

std::vector<DeliveryGrant> GrantFlags::to_grants() const {
  const uint64_t not_before_ms = not_before.empty() ? 0 : parse_time(not_before, Tense::past);
  std::vector<DeliveryGrant> grants;
  grants.reserve(broadcast.size() + narrowable.size() + shared.size());
  for (const std::string& filter : broadcast) grants.push_back({.filter = filter});
  for (const std::string& filter : narrowable) grants.push_back({.filter = filter, .narrowable = true});
  for (const std::string& text : shared) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) throw Failure("--shared takes GROUP=FILTER");
    grants.push_back({.filter = text.substr(equals + 1), .share_group = text.substr(0, equals)});
  }
  for (DeliveryGrant& grant : grants) grant.not_before_unix_ms = not_before_ms;
  return grants;
}

ProvisionRequest PrincipalFlags::to_request() const {
  ProvisionRequest request{.client_id = client_id,
                           .username = username,
                           .kind = kind,
                           .publish_topics = publish,
                           .subscribe_topics = subscribe};
  // To the library 0 is never, so the start of 1970 must stay a time that has passed.
  if (!expires.empty()) request.expires_unix_ms = std::max<uint64_t>(parse_time(expires, Tense::future), 1);
  GrantFlags named = static_cast<const GrantFlags&>(*this);
  // The broker's default grants have no bound, so with one they are spelt out.
  if (!not_before.empty() && broadcast.empty() && narrowable.empty() && shared.empty())
    named.broadcast = subscribe;
  std::vector<DeliveryGrant> grants = named.to_grants();
  std::vector<std::string>& filters = request.subscribe_topics;
  for (const DeliveryGrant& grant : grants) {
    const auto covers_it = [&](const std::string& filter) {
      return wire::is_valid_filter(filter) && wire::is_valid_filter(grant.filter) &&
             wire::covers(filter, grant.filter);
    };
    if (std::none_of(filters.begin(), filters.end(), covers_it)) filters.push_back(grant.filter);
  }
  if (!grants.empty()) request.delivery_grants = std::move(grants);
  return request;
}

Profile EndpointFlags::resolve() const {
  Profile endpoint;
  if (!address.empty()) {
    endpoint = {.address = address, .pins = pins, .ca_file = ca_file, .server_name = server_name};
    if (security == "tls") endpoint.security = Profile::Security::tls;
    if (security == "plaintext") endpoint.security = Profile::Security::plaintext;
    endpoint.client_id = endpoint.username = endpoint.password = "pending";
    endpoint.validate();
  } else if (!profile.empty() || std::getenv("PSSP_PROFILE") != nullptr) {
    endpoint = load_profile(profile);
  } else {
    throw Failure(
        "a new profile needs the data listener: pass --address and --pin, or --profile FILE to copy them");
  }
  endpoint.client_id = endpoint.username = endpoint.password = "";
  if (!endpoint.ca_file.empty()) endpoint.ca_file = absolute_path(endpoint.ca_file);
  return endpoint;
}

void provision(ManagementClient& broker, const ProvisionFlags& flags, bool as_json) {
  ProvisionRequest request = flags.principal.to_request();
  request.keep_password = flags.keep_password;
  request.fail_if_exists = flags.fail_if_exists;
  request.dry_run = flags.dry_run;
  const auto make_change = [&] {
    const ProvisionResult result = broker.provision(request);
    if (flags.dry_run) return Change{result, result.created ? "Would create" : "Would update", true};
    return Change{result, result.created ? "Created" : "Updated"};
  };
  hand_over(make_change, flags.output, as_json);
}

void rotate_password(ManagementClient& broker, const std::string& client_id, const CredentialFlags& output,
                     bool as_json) {
  hand_over([&] { return Change{broker.rotate_password(client_id), "Rotated the password of"}; }, output,
            as_json);
}

}  // namespace pssp::cli
