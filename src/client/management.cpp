#include "pssp/management.h"

#include <cstdlib>
#include <mutex>

#include "client/errors.h"
#include "client/fork.h"
#include "client/login.h"
#include "client/request_frames.h"
#include "common/base/text.h"

namespace pssp {
namespace {

using client::configuration_error;

constexpr std::chrono::milliseconds kMaxManagementTimeout = std::chrono::hours(24);

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : std::string(trim(value));
}

std::optional<uint64_t> number_variable(const char* name, uint64_t max) {
  const std::string text = variable(name);
  if (text.empty()) return std::nullopt;
  const std::optional<uint64_t> number = parse_unsigned(text);
  if (!number || *number < 1 || *number > max)
    throw configuration_error(concat(name, " must be a number from 1 to ", max));
  return number;
}

Address management_address(const ManagementOptions& options) {
  // An IPv6 address may come with or without its brackets.
  const std::optional<Address> address =
      Address::parse(options.host.starts_with('[') ? concat(options.host, ':', options.port)
                                                   : Address{options.host, options.port}.to_string());
  if (!address || address->port == 0) throw configuration_error("the management host or port is not valid");
  return *address;
}

crypto::ServiceIdentity service_identity(const ManagementOptions& options) {
  if (options.service_id.empty())
    throw configuration_error("no service ID is given: set PSSP_MANAGEMENT_SERVICE_ID");
  if (options.service_id.size() > UINT8_MAX) throw configuration_error("a service ID has at most 255 bytes");
  if (options.private_key_file.empty()) {
    throw configuration_error("no service key is given: set PSSP_MANAGEMENT_PRIVATE_KEY_FILE");
  }
  try {
    return {options.service_id,
            crypto::read_private_key_file(crypto::KeyType::ed25519, options.private_key_file)};
  } catch (const Failure& failure) {
    throw configuration_error(failure.what());
  }
}

json::Object provision_members(const ProvisionRequest& request) {
  json::Object members{{"clientId", request.client_id},
                       {"username", request.username.empty() ? request.client_id : request.username},
                       {"kind", request.kind},
                       {"publishTopics", request.publish_topics},
                       {"subscribeTopics", request.subscribe_topics}};
  if (request.delivery_grants) {
    json::Array grants;
    for (const DeliveryGrant& grant : *request.delivery_grants) {
      json::Object entry{{"filter", grant.filter},
                         {"mode", grant.share_group.empty() ? "broadcast" : "shared"}};
      if (!grant.share_group.empty()) entry.set("shareGroup", grant.share_group);
      grants.emplace_back(std::move(entry));
    }
    members.set("deliveryGrants", std::move(grants));
  }
  if (request.keep_password) members.set("keepPassword", true);
  if (request.fail_if_exists) members.set("ifExists", "fail");
  return members;
}

}  // namespace

ManagementOptions ManagementOptions::from_environment() {
  ManagementOptions options;
  if (std::string host = variable("PSSP_MANAGEMENT_HOST"); !host.empty()) options.host = std::move(host);
  options.port = number_variable("PSSP_MANAGEMENT_PORT", UINT16_MAX).value_or(options.port);
  options.service_id = variable("PSSP_MANAGEMENT_SERVICE_ID");
  options.private_key_file = variable("PSSP_MANAGEMENT_PRIVATE_KEY_FILE");
  const std::string pins = variable("PSSP_MANAGEMENT_BROKER_PUBLIC_KEY");
  for (size_t start = 0; start < pins.size();) {
    const size_t end = std::min(pins.find(',', start), pins.size());
    options.pins.push_back(pins.substr(start, end - start));
    start = end + 1;
  }
  if (const auto timeout = number_variable("PSSP_MANAGEMENT_TIMEOUT_MS", kMaxManagementTimeout.count())) {
    options.timeout = std::chrono::milliseconds(*timeout);
  }
  return options;
}

class ManagementClient::Session {
 public:
  explicit Session(const ManagementOptions& options)
      : address_(management_address(options)),
        service_(service_identity(options)),
        pins_(client::parse_pins(options.pins)),
        timeout_(options.timeout) {
    if (pins_.empty()) throw configuration_error("no pin is given: set PSSP_MANAGEMENT_BROKER_PUBLIC_KEY");
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (process_.is_current()) hang_up();
    crypto::wipe(service_.ed25519_private_key);
  }

  json::Object call(std::string_view op, json::Object members,
                    std::optional<std::chrono::milliseconds> timeout = {}) {
    if (!process_.is_current()) throw client::forked_error();
    const std::lock_guard guard(mutex_);
    if (close_signal_.wait(Clock::now())) throw client::closed_error();
    const client::Patience patience{
        Clock::now() + std::min(timeout.value_or(timeout_), kMaxManagementTimeout), &close_signal_};
    const ByteBuffer frame = client::request_frame(++last_request_id_, op, std::move(members));
    // Whatever is thrown from here on drops the link, so that a late answer cannot meet another call.
    client::Link link = take_link(patience);
    link.queue(frame.view());
    client::Response response = await_response(link, op, patience);
    link_ = std::move(link);
    return response.take_or_throw();
  }

  void close() {
    if (!process_.is_current()) return;
    close_signal_.raise();
    const std::lock_guard guard(mutex_);
    hang_up();
  }

 private:
  client::Link take_link(client::Patience patience) {
    std::optional<client::Link> link = std::exchange(link_, std::nullopt);
    // Between calls the broker speaks only to close the connection.
    if (link && !link->read() && !link->is_lost() && link->received().empty()) return std::move(*link);
    return client::connect_management(address_, pins_, service_, patience);
  }

  client::Response await_response(client::Link& link, std::string_view op, client::Patience patience) const
      try {
    while (const std::optional<client::Frame> frame = link.await_frame(patience)) {
      if (frame->type == wire::FrameType::error) throw client::broker_error(json::parse_object(frame->body));
      if (frame->type != wire::FrameType::response) continue;
      client::Response response = client::Response::parse(frame->body);
      if (response.id == last_request_id_) return response;
    }
    throw client::request_timed_out(op);
  } catch (const json::Error& error) {
    throw client::protocol_error(error.what());
  }

  void hang_up() {
    if (link_) link_->disconnect(Clock::now());
    link_.reset();
  }

  const Address address_;
  crypto::ServiceIdentity service_;
  const std::vector<crypto::Key> pins_;
  const std::chrono::milliseconds timeout_;
  const client::Signal close_signal_;

  const client::OwningProcess process_;
  std::mutex mutex_;
  std::optional<client::Link> link_;
  uint64_t last_request_id_ = 0;
};

ManagementClient::ManagementClient(const ManagementOptions& options)
    : session_(std::make_unique<Session>(options)) {}
ManagementClient::ManagementClient(ManagementClient&&) noexcept = default;
ManagementClient& ManagementClient::operator=(ManagementClient&&) noexcept = default;
ManagementClient::~ManagementClient() = default;

ProvisionResult ManagementClient::provision(const ProvisionRequest& request) try {
  const json::Object result = session_->call("provisionPrincipal", provision_members(request));
  return {.client_id = result.string("clientId"),
          .username = result.string("username"),
          .password = result.optional_string("password").value_or(""),
          .created = result.boolean("created")};
} catch (const json::Error& error) {
  throw client::protocol_error(error.what());
}

bool ManagementClient::delete_principal(std::string_view client_id) try {
  return session_->call("deletePrincipal", {{"clientId", client_id}}).boolean("deleted");
} catch (const json::Error& error) {
  throw client::protocol_error(error.what());
}

std::string ManagementClient::request(std::string_view op, std::string_view members_json,
                                      std::optional<std::chrono::milliseconds> timeout) {
  return session_->call(op, client::parse_members(members_json), timeout).dump();
}

void ManagementClient::close() {
  session_->close();
}

}  // namespace pssp
