#include "push_gateway/http_server.h"

#include <utility>  // Boost 1.74's Asio uses std::exchange without including it.
// Every hand-over between threads goes through Asio's locks, and ThreadSanitizer cannot follow fences.
#define BOOST_ASIO_DISABLE_FENCED_BLOCK
#include <boost/version.hpp>
#if BOOST_VERSION < 108100  // From then on, Beast's string_view converts to the standard one.
#define BOOST_BEAST_USE_STD_STRING_VIEW
#endif

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <thread>

#include "common/base/log.h"
#include "common/base/text.h"

namespace pssp::push_gateway {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::ip::tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
// One callback type keeps Asio's templates, and so the time to compile them, few.
using Completion = std::function<void(const error_code&, size_t)>;

constexpr size_t kMaxHeaderBytes = 8 * kKiB;
constexpr auto kRequestTimeout = std::chrono::seconds(15);  // For all of a request, however it trickles in.
constexpr auto kLinger = std::chrono::seconds(2);
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

std::string serialize(const HttpResponse& response, bool keep_alive, bool with_body) {
  return concat(
      "HTTP/1.1 ", response.status, ' ', http::obsolete_reason(http::int_to_status(response.status)),
      "\r\nContent-Type: ", response.content_type, "\r\nContent-Length: ", response.body.size(),
      response.allow.empty() ? "" : "\r\nAllow: ", response.allow, "\r\nCache-Control: no-store",
      "\r\nConnection: ", keep_alive ? "keep-alive" : "close", "\r\n\r\n", with_body ? response.body : "");
}

HttpResponse refuse_unreadable(const error_code& error) {
  if (error == http::error::body_limit)
    return error_response(413, "invalid_request", "the body is too large");
  if (error == http::error::header_limit) {
    return error_response(431, "invalid_request", "the header is too large");
  }
  return error_response(400, "invalid_request", "malformed HTTP: " + error.message());
}

std::optional<asio::ssl::context> load_certificate(const HttpOptions& options) {
  if (options.certificate_file.empty()) return std::nullopt;
  asio::ssl::context tls(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  error_code error;
  if (tls.use_certificate_chain_file(options.certificate_file, error)) {
    throw Failure(concat("cannot read a PEM certificate from ", options.certificate_file));
  }
  if (tls.use_private_key_file(options.private_key_file, asio::ssl::context::pem, error) ||
      SSL_CTX_check_private_key(tls.native_handle()) != 1) {
    throw Failure(concat("cannot read the certificate's PEM private key from ", options.private_key_file));
  }
  return tls;
}

}  // namespace

HttpResponse error_response(unsigned status, std::string_view code, std::string_view message) {
  json::Object body{{"error", code}};
  if (!message.empty()) body.set("message", message);
  return {.status = status, .body = body.dump()};
}

class HttpServer::Listener {
 public:
  Listener(const HttpOptions& options, Handler handler)
      : options_(options),
        handler_(std::move(handler)),
        tls_(load_certificate(options)),
        handlers_(options.handler_threads) {
    const Address numeric = resolve(options.bind).front().numeric();
    const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(numeric.host), numeric.port);
    error_code error;
    if (acceptor_.open(endpoint.protocol(), error) ||
        acceptor_.set_option(asio::socket_base::reuse_address(true), error) ||
        acceptor_.bind(endpoint, error) ||
        acceptor_.listen(asio::socket_base::max_listen_connections, error)) {
      throw Failure(concat("cannot listen on ", options.bind.to_string(), ": ", error.message()));
    }
    options_.bind.port = acceptor_.local_endpoint().port();
    accept();
    thread_ = std::thread([this] { io_.run(); });
  }

  ~Listener() {
    io_.stop();
    thread_.join();
    handlers_.stop();
    handlers_.join();
  }

  const Address& address() const { return options_.bind; }

 private:
  friend class Session;

  void accept();

  HttpOptions options_;
  Handler handler_;
  std::optional<asio::ssl::context> tls_;
  std::atomic<size_t> connections_ = 0;
  asio::io_context io_;
  asio::basic_socket_acceptor<asio::ip::tcp, Executor> acceptor_{io_};
  Timer pause_{io_};
  asio::thread_pool handlers_;  // A session has one request here at most, which bounds its queue.
  std::thread thread_;
};

// Kept alive by whichever operation is pending.
class HttpServer::Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Listener& listener, Socket socket)
      : listener_(listener), socket_(std::move(socket)), deadline_(listener.io_) {
    ++listener_.connections_;
  }
  ~Session() { --listener_.connections_; }

  void start() {
    if (!listener_.tls_) return next_request();
    close_after(kRequestTimeout);
    tls_.emplace(socket_, *listener_.tls_);
    tls_->async_handshake(asio::ssl::stream_base::server,
                          [self = shared_from_this()](const error_code& error) {
                            if (!error) self->next_request();
                          });
  }

 private:
  // Goes on with `step` if the operation succeeds; otherwise the session ends.
  Completion then(void (Session::*step)(size_t)) {
    return [self = shared_from_this(), step](const error_code& error, size_t bytes) {
      if (!error) (*self.*step)(bytes);
    };
  }

  void close_after(Duration limit) {
    deadline_.expires_after(limit);
    deadline_.async_wait([weak = weak_from_this()](error_code error) {
      if (const auto self = weak.lock(); self && !error) std::ignore = self->socket_.close(error);
    });
  }

  void next_request() {
    close_after(kRequestTimeout);
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(listener_.options_.max_body_bytes);
    parse(0);
  }

  void parse(size_t bytes_read) {
    input_.append(chunk_.data(), bytes_read);
    while (!input_.empty() && !parser_->is_done()) {
      error_code error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == http::error::need_more) {
        // Beast does not limit the line that starts a chunk.
        if (input_.size() <= kMaxHeaderBytes) break;
        error = http::error::header_limit;
      }
      if (error) return respond(refuse_unreadable(error), false);
    }
    if (parser_->is_done()) return dispatch();
    if (tls_) return tls_->async_read_some(asio::buffer(chunk_), then(&Session::parse));
    socket_.async_read_some(asio::buffer(chunk_), then(&Session::parse));
  }

  void dispatch() {
    deadline_.cancel();
    asio::post(listener_.handlers_, [self = shared_from_this()]() mutable {
      HttpResponse response = self->run_handler();
      asio::io_context& io = self->listener_.io_;
      asio::post(io, [self = std::move(self), response = std::move(response)] {
        self->respond(response, self->parser_->get().keep_alive());
      });
    });
  }

  // On a handler thread, while nothing else touches the session.
  HttpResponse run_handler() {
    auto& message = parser_->get();
    try {
      return listener_.handler_({.method = std::string(message.method_string()),
                                 .target = std::string(message.target()),
                                 .content_type = std::string(message[http::field::content_type]),
                                 .body = std::move(message.body())});
    } catch (const std::exception& error) {
      log::error("a request failed", {{"error", error.what()}});
      return error_response(500, "internal_error");
    }
  }

  void respond(const HttpResponse& response, bool keep_alive) {
    close_after(kRequestTimeout);
    keep_alive_ = keep_alive;
    output_ = serialize(response, keep_alive, parser_->get().method() != http::verb::head);
    write(0);
  }

  void write(size_t bytes_written) {
    output_.erase(0, bytes_written);
    if (output_.empty()) return keep_alive_ ? next_request() : linger();
    if (tls_) return tls_->async_write_some(asio::buffer(output_), then(&Session::write));
    socket_.async_write_some(asio::buffer(output_), then(&Session::write));
  }

  // Closing with input unread would send a reset, which can destroy the response.
  void linger() {
    close_after(kLinger);
    error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    discard(0);
  }

  void discard(size_t /*bytes_read*/) {
    socket_.async_read_some(asio::buffer(chunk_), then(&Session::discard));
  }

  Listener& listener_;
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  Timer deadline_;
  std::optional<http::request_parser<http::string_body>> parser_;
  std::array<char, 4 * kKiB> chunk_{};
  std::string input_;
  std::string output_;
  bool keep_alive_ = false;
};

void HttpServer::Listener::accept() {
  acceptor_.async_accept([this](error_code error, Socket socket) {
    if (error) {
      // Out of descriptors, most likely: trying again at once would spin.
      pause_.expires_after(kAcceptPause);
      pause_.async_wait([this](const error_code&) { accept(); });
      return;
    }
    if (connections_ < options_.max_connections) {
      std::ignore = socket.set_option(asio::ip::tcp::no_delay(true), error);
      std::make_shared<Session>(*this, std::move(socket))->start();
    }
    accept();
  });
}

HttpServer::HttpServer(const HttpOptions& options, Handler handler)
    : listener_(std::make_unique<Listener>(options, std::move(handler))) {}

HttpServer::~HttpServer() = default;

Address HttpServer::address() const {
  return listener_->address();
}

}  // namespace pssp::push_gateway
