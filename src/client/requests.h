#pragma once

#include <map>

#include "client/monitor.h"
#include "client/request_frames.h"

namespace pssp::client {

// The data plane's REQUESTs that await their RESPONSE.
class Requests {
 public:
  enum class Resend { never, after_reconnect };

  Requests(Monitor& monitor, std::chrono::milliseconds timeout) : monitor_(monitor), timeout_(timeout) {}

  // Any thread, without the lock. Blocks until the result has come.
  json::Object request(std::string_view op, json::Object members, Resend resend);

  // The network thread, with the lock.
  void write(ByteBuffer& out);
  void on_response(Response response);
  void on_disconnected(const Error& error);

 private:
  struct Request {
    ByteBuffer frame;
    Resend resend = Resend::never;
    bool sent = false;
    std::optional<Response> response;
  };

  Monitor& monitor_;
  const std::chrono::milliseconds timeout_;
  std::map<uint64_t, Request> requests_;
  uint64_t last_id_ = 0;
};

}  // namespace pssp::client
