#include "client/requests.h"

#include "client/errors.h"
#include "common/base/text.h"

namespace pssp::client {

json::Object Requests::request(std::string_view op, json::Object members, Resend resend) {
  const Instant deadline = deadline_after(timeout_);
  Lock lock = monitor_.lock();
  monitor_.throw_if_ended();
  const uint64_t id = ++last_id_;
  ByteBuffer frame = request_frame(id, op, std::move(members));
  if (frame.size() - wire::kFrameHeaderBytes > wire::kMaxControlFrameBytes) {
    throw invalid_request(concat("a request may have at most ", wire::kMaxControlFrameBytes, " bytes"));
  }
  Request& request = requests_[id] = {.frame = std::move(frame), .resend = resend};
  monitor_.wake_network();
  monitor_.wait_until(lock, deadline, [&] { return request.response || monitor_.ended(); });
  std::optional<Response> response = std::move(request.response);
  requests_.erase(id);
  if (response) return response->take_or_throw();
  monitor_.throw_if_ended();
  throw request_timed_out(op);
}

void Requests::write(ByteBuffer& out) {
  for (auto& [id, request] : requests_) {
    if (!request.sent) out.append(request.frame.view());
    request.sent = true;
  }
}

void Requests::on_response(Response response) {
  const auto found = requests_.find(response.id);
  if (found != requests_.end()) found->second.response = std::move(response);
}

void Requests::on_disconnected(const Error& error) {
  if (monitor_.ended()) return;
  for (auto& [id, request] : requests_) {
    if (!request.sent || request.response) continue;
    if (request.resend == Resend::after_reconnect) {
      request.sent = false;
    } else {
      request.response = {id, Error(code::kConnectionLost, concat(error.what(), "; the outcome is unknown"))};
    }
  }
}

}  // namespace pssp::client
