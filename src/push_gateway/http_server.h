#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/base/address.h"
#include "common/base/bytes.h"

namespace pssp::push_gateway {

struct HttpRequest {
  std::string method;
  std::string target;
  std::string content_type;
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::string allow;  // The Allow header of a 405.
};

// {"error": code}, with a `message` unless that is empty.
HttpResponse error_response(unsigned status, std::string_view code, std::string_view message = {});

struct HttpOptions {
  Address bind;
  std::string certificate_file;  // Empty: no TLS.
  std::string private_key_file;
  size_t handler_threads = 1;
  size_t max_connections = 1024;  // Further ones are closed at once.
  size_t max_body_bytes = 0;
};

// HTTP/1.1 on one thread. Handlers run on a pool of their own, so they may block.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // Serves from now until it is destroyed. Throws a Failure if it cannot bind or load the certificate.
  HttpServer(const HttpOptions& options, Handler handler);
  ~HttpServer();

  Address address() const;

 private:
  class Listener;
  class Session;

  std::unique_ptr<Listener> listener_;
};

}  // namespace pssp::push_gateway
