#include "cli/provision.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "cli/arguments.h"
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

void print_provisioned(const ProvisionResult& result, bool as_json, bool with_password) {
  if (as_json) {
    json::Object object{{"clientId", result.client_id}, {"username", result.username}};
    if (!result.password.empty()) object.set("password", result.password);
    console::print(object.set("created", result.created).dump());
    return;
  }
  console::print(concat(result.created ? "Created " : "Updated ", printable(result.client_id)));
  if (with_password && !result.password.empty()) {
    console::print(concat("Username: ", printable(result.username)));
    console::print(concat("Password (shown once): ", printable(result.password)));
  }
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

ProvisionRequest PrincipalFlags::to_request() const {
  ProvisionRequest request{.client_id = client_id,
                           .username = username,
                           .kind = kind,
                           .publish_topics = publish,
                           .subscribe_topics = subscribe};
  std::vector<DeliveryGrant> grants(broadcast.size());
  std::transform(broadcast.begin(), broadcast.end(), grants.begin(),
                 [](const std::string& filter) { return DeliveryGrant{filter}; });
  for (const std::string& text : shared) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos) throw Failure("--shared takes GROUP=FILTER");
    grants.push_back({.filter = text.substr(equals + 1), .share_group = text.substr(0, equals)});
  }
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
  if (flags.profile_out.empty()) {
    print_provisioned(broker.provision(request), as_json, /*with_password=*/true);
    return;
  }

  Profile profile = flags.endpoint.resolve();
  check_writable(flags.profile_out);
  const ProvisionResult result = broker.provision(request);
  profile.client_id = result.client_id;
  profile.username = result.username;
  profile.password = result.password;
  try {
    profile.save(flags.profile_out);
  } catch (const Error&) {
    print_provisioned(result, as_json, /*with_password=*/true);
    throw;
  }
  print_provisioned(result, as_json, /*with_password=*/false);
  if (!as_json) console::print(concat("Wrote its profile to ", printable(flags.profile_out)));
}

}  // namespace pssp::cli
