#include "client/management_session.h"

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp {
namespace {

using client::configuration_error;

// The broker reads no further than this many unanswered requests.
constexpr size_t kMaxPipelinedRequests = 128;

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

client::Response await_response(client::Link& link, uint64_t id, std::string_view op,
                                client::Patience patience) try {
  while (const std::optional<client::Frame> frame = link.await_frame(patience)) {
    if (frame->type == wire::FrameType::error) throw client::broker_error(json::parse_object(frame->body));
    if (frame->type != wire::FrameType::response) continue;
    client::Response response = client::Response::parse(frame->body);
    if (response.id == id) return response;
  }
  throw client::request_timed_out(op);
} catch (const json::Error& error) {
  throw client::protocol_error(error.what());
}

}  // namespace

ManagementClient::Session::Session(const ManagementOptions& options)
    : address_(management_address(options)),
      service_(service_identity(options)),
      pins_(client::parse_pins(options.pins)),
      timeout_(options.timeout) {
  if (pins_.empty()) throw configuration_error("no pin is given: set PSSP_MANAGEMENT_BROKER_PUBLIC_KEY");
}

ManagementClient::Session::~Session() {
  if (process_.is_current()) hang_up();
  crypto::wipe(service_.ed25519_private_key);
}

json::Object ManagementClient::Session::call(std::string_view op, json::Object members,
                                             std::optional<std::chrono::milliseconds> timeout) {
  std::vector<client::Response> responses;
  call_each(op, {std::move(members)}, responses, timeout);
  return responses.front().take_or_throw();
}

void ManagementClient::Session::call_each(std::string_view op, std::vector<json::Object> members,
                                          std::vector<client::Response>& responses,
                                          std::optional<std::chrono::milliseconds> timeout) {
  if (!process_.is_current()) throw client::forked_error();
  const std::lock_guard guard(mutex_);
  if (close_signal_.wait(Clock::now())) throw client::closed_error();
  const std::chrono::milliseconds time_allowed =
      std::min(timeout.value_or(timeout_), client::kMaxManagementTimeout);
  client::Patience patience{Clock::now() + time_allowed, &close_signal_};
  const uint64_t first_id = last_request_id_ + 1;
  std::vector<ByteBuffer> frames;
  frames.reserve(members.size());
  for (json::Object& request : members)
    frames.push_back(client::request_frame(++last_request_id_, op, std::move(request)));

  // Whatever is thrown from here on drops the link, so that a late answer cannot meet another call.
  client::Link link = take_link(patience);
  size_t sent = 0;
  for (size_t answered = 0; answered < frames.size(); ++answered) {
    for (; sent < std::min(frames.size(), answered + kMaxPipelinedRequests); ++sent)
      link.queue(frames[sent].view());
    responses.push_back(await_response(link, first_id + answered, op, patience));
    patience.deadline = Clock::now() + time_allowed;
  }
  link_ = std::move(link);
}

void ManagementClient::Session::close() {
  if (!process_.is_current()) return;
  close_signal_.raise();
  const std::lock_guard guard(mutex_);
  hang_up();
}

client::Link ManagementClient::Session::take_link(client::Patience patience) {
  std::optional<client::Link> link = std::exchange(link_, std::nullopt);
  // Between calls the broker speaks only to close the connection.
  if (link && !link->read() && !link->is_lost() && link->received().empty()) return std::move(*link);
  return client::connect_management(address_, pins_, service_, patience);
}

void ManagementClient::Session::hang_up() {
  if (link_) link_->disconnect(Clock::now());
  link_.reset();
}

}  // namespace pssp
