#pragma once

// Private to websocket.cpp: these headers take long to compile.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/core/role.hpp>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace pssp::websocket {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<asio::ip::tcp, Executor>;

// TCP with or without TLS, as one stream type for Beast. It erases the types of buffers and handlers, so
// Beast is instantiated once for both schemes, and Asio's operations once for all of Beast's.
class Socket {
 public:
  using executor_type = Executor;
  using Done = std::function<void(ErrorCode)>;

  explicit Socket(TcpSocket tcp) : tcp_(std::move(tcp)) {}

  Executor get_executor() { return tcp_.get_executor(); }
  TcpSocket& tcp() { return tcp_; }
  // Null without TLS.
  SSL* tls() { return tls_ ? tls_->native_handle() : nullptr; }

  void use_tls(asio::ssl::context& context) { tls_.emplace(tcp_, context); }

  // Without TLS there is none, and `done` is called at once.
  void handshake(asio::ssl::stream_base::handshake_type side, Done done) {
    tls_ ? tls_->async_handshake(side, std::move(done)) : done({});
  }

  // Ends our side, then waits for the peer's end: closing with unread input would reset the connection,
  // and could destroy what we sent last.
  void shut_down(Done done) {
    if (tls_) return tls_->async_shutdown([done = std::move(done)](ErrorCode) { done({}); });
    ErrorCode ignored;
    tcp_.shutdown(TcpSocket::shutdown_send, ignored);
    discard_input(std::move(done));
  }

  void close() {
    ErrorCode ignored;
    tcp_.close(ignored);
  }

  template <typename Buffers, typename Completion>
  void async_read_some(const Buffers& buffers, Completion&& completion) {
    asio::mutable_buffer first;
    for (const asio::mutable_buffer buffer : boost::beast::buffers_range_ref(buffers)) {
      if (first.size() == 0) first = buffer;
    }
    read(first, copyable(std::forward<Completion>(completion)));
  }

  // Joins the buffers, so that a frame's header and payload share a packet.
  template <typename Buffers, typename Completion>
  void async_write_some(const Buffers& buffers, Completion&& completion) {
    writing_.resize(asio::buffer_size(buffers));
    asio::buffer_copy(asio::buffer(writing_), buffers);
    write(copyable(std::forward<Completion>(completion)));
  }

  // Beast finds these two by argument-dependent lookup.
  template <typename Completion>
  friend void async_teardown(boost::beast::role_type /*role*/, Socket& socket, Completion&& completion) {
    socket.shut_down(copyable(std::forward<Completion>(completion)));
  }
  friend void beast_close_socket(Socket& socket) { socket.close(); }

 private:
  using Transferred = std::function<void(ErrorCode, size_t)>;

  // Beast's handlers can only be moved, and std::function wants to copy.
  template <typename Completion>
  static auto copyable(Completion&& completion) {
    auto shared = std::make_shared<std::decay_t<Completion>>(std::forward<Completion>(completion));
    return [shared](auto... results) { (*shared)(results...); };
  }

  void read(asio::mutable_buffer into, Transferred done) {
    tls_ ? tls_->async_read_some(into, std::move(done)) : tcp_.async_read_some(into, std::move(done));
  }

  void write(Transferred done) {
    const asio::const_buffer bytes = asio::buffer(writing_);
    tls_ ? tls_->async_write_some(bytes, std::move(done)) : tcp_.async_write_some(bytes, std::move(done));
  }

  void discard_input(Done done) {
    read(asio::buffer(discarded_),
         [this, done = std::move(done)](ErrorCode error, size_t) { error ? done({}) : discard_input(done); });
  }

  TcpSocket tcp_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
  std::string writing_;
  std::array<char, 1024> discarded_{};
};

}  // namespace pssp::websocket
