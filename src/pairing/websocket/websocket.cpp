#include "pairing/websocket/websocket.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <deque>
#include <map>

#include "common/base/bytes.h"
#include "common/base/failure.h"
#include "common/base/text.h"
#include "pairing/websocket/socket.h"

namespace pssp::websocket {
namespace {

namespace http = boost::beast::http;
namespace ws = boost::beast::websocket;
using Tcp = asio::ip::tcp;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr uint32_t kMaxHeaderBytes = 8 * kKiB;
// Left to itself, the kernel would hold megabytes for each peer that does not read.
constexpr int kSendBufferBytes = 32 * kKiB;
constexpr auto kAcceptRetry = std::chrono::milliseconds(100);

int64_t whole_seconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::seconds>(duration).count();
}

}  // namespace

struct Loop::State {
  State(Handler& handler, const Limits& limits) : handler(handler), limits(limits) {}

  std::shared_ptr<Connection> add(TcpSocket socket);
  size_t count_upgraded() const;
  void accept();
  void make_room_for_handshake();
  void await_signal();

  Handler& handler;
  const Limits limits;
  std::optional<asio::ssl::context> tls;
  asio::io_context io{1};
  asio::basic_socket_acceptor<Tcp, Executor> acceptor{io};
  Timer accept_retry{io};
  asio::basic_signal_set<Executor> signals{io};
  // IDs rise, so the oldest comes first.
  std::map<ConnectionId, std::shared_ptr<Connection>> connections;
  ConnectionId last_id = 0;
};

// Kept alive by the loop's table until drop(), and by each operation under way.
class Loop::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(State& loop, ConnectionId id, TcpSocket socket)
      : loop_(loop), id_(id), stream_(std::move(socket)), phase_timer_(loop.io), write_timer_(loop.io) {
    // on_read() enforces the limit, because Beast would close with a status code.
    stream_.read_message_max(0);
    stream_.auto_fragment(false);
    stream_.control_callback([this](ws::frame_type type, boost::beast::string_view) {
      if (phase_ == Phase::open && type != ws::frame_type::close) loop_.handler.on_control(id_);
    });
  }

  bool upgraded() const { return upgraded_; }

  void serve() {
    if (loop_.tls) socket().use_tls(*loop_.tls);
    limit_handshake();
    tune();
    socket().handshake(asio::ssl::stream_base::server, then([this] { read_request(); }));
  }

  void connect(const Address& address, const std::string& target, bool tls) {
    if (tls) {
      socket().use_tls(loop_.tls.value());
      expect_host(socket().tls(), address.host);
    }
    host_ = address.to_string();
    if (address.port == (tls ? 443 : 80)) host_.resize(host_.rfind(':'));
    target_ = target;
    limit_handshake();
    const auto resolver = std::make_shared<asio::ip::basic_resolver<Tcp, Executor>>(loop_.io);
    resolver->async_resolve(address.host, concat(address.port), then([this, resolver](const auto& found) {
                              asio::async_connect(socket().tcp(), found,
                                                  then([this](const Tcp::endpoint&) { on_connected(); }));
                            }));
  }

  bool send(std::string text) {
    if (phase_ != Phase::open || queue_.size() >= loop_.limits.queued_messages) return false;
    queue_.push_back(std::move(text));
    if (queue_.size() == 1) write();
    return true;
  }

  void close(std::string_view cause) {
    if (phase_ == Phase::opening) drop(cause);
    if (phase_ != Phase::open) return;
    leave(Phase::closing, cause);
    after(phase_timer_, loop_.limits.write, [this] { drop({}); });
    if (queue_.empty()) write_close();
  }

  void drop(std::string_view cause) {
    const auto self = shared_from_this();
    leave(Phase::dropped, cause);
    socket().close();
    phase_timer_.cancel();
    write_timer_.cancel();
    loop_.connections.erase(id_);
  }

 private:
  enum class Phase { opening, open, closing, dropped };

  Socket& socket() { return stream_.next_layer(); }

  // The completion of an operation: it drops the connection on an error, and otherwise goes on.
  template <typename Next>
  struct Then {
    std::shared_ptr<Connection> connection;
    Next next;

    void operator()(ErrorCode error, const auto&... results) const {
      if (connection->phase_ == Phase::dropped) return;
      error ? connection->drop(connection->explain(error)) : next(results...);
    }
  };
  template <typename Next>
  Then<Next> then(Next next) {
    return {shared_from_this(), std::move(next)};
  }

  void after(Timer& timer, Duration delay, std::function<void()> action) {
    timer.expires_after(delay);
    timer.async_wait([self = shared_from_this(), &timer, action = std::move(action)](ErrorCode error) {
      // The timer may have been set again after this wait had already succeeded.
      if (!error && self->phase_ != Phase::dropped && timer.expiry() <= Clock::now()) action();
    });
  }

  // Posted, so that the handler is never called from within one of its own calls.
  void leave(Phase next, std::string_view cause) {
    const bool has_left = phase_ >= Phase::closing;
    phase_ = next;
    if (has_left) return;
    asio::post(loop_.io,
               [&loop = loop_, id = id_, cause = std::string(cause)] { loop.handler.on_closed(id, cause); });
  }

  std::string explain(ErrorCode error) {
    const std::string certificate = socket().tls() != nullptr ? certificate_problem(socket().tls()) : "";
    if (!certificate.empty()) return "its certificate is not trusted: " + certificate;
    if (error == ws::error::upgrade_declined) return concat("it answered HTTP ", response_.result_int());
    if (error == ws::error::closed || error == asio::error::eof || error == http::error::end_of_stream ||
        error == asio::ssl::error::stream_truncated) {
      return "it closed the connection";
    }
    return (error.category() == asio::error::get_ssl_category() ? "TLS failed: " : "") + error.message();
  }

  void limit_handshake() {
    after(phase_timer_, loop_.limits.handshake,
          [this] { drop(concat("no answer within ", whole_seconds(loop_.limits.handshake), " s")); });
  }

  void tune() {
    ErrorCode ignored;
    socket().tcp().set_option(Tcp::no_delay(true), ignored);
    socket().tcp().set_option(TcpSocket::send_buffer_size(kSendBufferBytes), ignored);
  }

  void on_connected() {
    tune();
    socket().handshake(asio::ssl::stream_base::client, then([this] {
                         stream_.async_handshake(response_, host_, target_, then([this] { on_open(); }));
                       }));
  }

  void read_request() {
    request_.header_limit(kMaxHeaderBytes);
    http::async_read(socket(), input_, request_, [self = shared_from_this()](ErrorCode error, size_t) {
      if (self->phase_ == Phase::opening) self->route(!error);
    });
  }

  void route(bool well_formed) {
    const auto& request = request_.get();
    if (!well_formed) return respond(http::status::bad_request, "malformed request\n");
    if (!ws::is_upgrade(request) || request[http::field::sec_websocket_version] != "13") {
      const bool health = request.method() == http::verb::get && request.target() == "/healthz";
      return health ? respond(http::status::ok, "ok\n")
                    : respond(http::status::bad_request, "expected a WebSocket upgrade\n");
    }
    if (loop_.count_upgraded() >= loop_.limits.connections) {
      return respond(http::status::service_unavailable, "too many connections\n");
    }
    upgraded_ = true;
    input_.clear();
    stream_.async_accept(request, then([this] { on_open(); }));
  }

  void respond(http::status status, const char* text) {
    response_.result(status);
    response_.set(http::field::content_type, "text/plain");
    response_.keep_alive(false);
    response_.body() = text;
    response_.prepare_payload();
    http::async_write(socket(), response_, then([this](size_t) {
                        socket().shut_down(then([this] { drop("it made a plain HTTP request"); }));
                      }));
  }

  void on_open() {
    phase_ = Phase::open;
    after(phase_timer_, loop_.limits.lifetime, [this] { close("the connection's lifetime is over"); });
    loop_.handler.on_open(id_);
    read();
  }

  // Nothing is read while output waits, so a peer cannot overflow its queue with replies to itself.
  void read() {
    if (phase_ != Phase::open || reading_ || !queue_.empty()) return;
    reading_ = true;
    const size_t wanted = std::min(loop_.limits.message_bytes + 1 - input_.size(), 16 * kKiB);
    stream_.async_read_some(input_.prepare(wanted), then([this](size_t bytes) { on_read(bytes); }));
  }

  void on_read(size_t bytes) {
    reading_ = false;
    input_.commit(bytes);
    if (stream_.got_binary()) close("it sent a binary message");
    if (input_.size() > loop_.limits.message_bytes) {
      close(concat("it sent a message of more than ", loop_.limits.message_bytes, " bytes"));
    }
    if (phase_ == Phase::open && stream_.is_message_done()) {
      loop_.handler.on_text(id_, {static_cast<const char*>(input_.data().data()), input_.size()});
      input_.clear();
    }
    read();
  }

  void write() {
    after(write_timer_, loop_.limits.write, [this] { drop("it stopped reading"); });
    stream_.async_write(asio::const_buffer(asio::buffer(queue_.front())), then([this](size_t) {
                          write_timer_.expires_at(kNever);
                          queue_.pop_front();
                          if (!queue_.empty()) return write();
                          phase_ == Phase::closing ? write_close() : read();
                        }));
  }

  // Posted, because close() may be called from Beast's control callback, in the middle of its read.
  void write_close() {
    asio::post(loop_.io, [this, self = shared_from_this()] {
      if (phase_ == Phase::closing) stream_.async_close(ws::close_code::none, then([this] { drop({}); }));
    });
  }

  State& loop_;
  const ConnectionId id_;
  ws::stream<Socket, false> stream_;
  Timer phase_timer_;
  Timer write_timer_;
  Phase phase_ = Phase::opening;
  bool upgraded_ = false;
  bool reading_ = false;
  boost::beast::flat_buffer input_;
  // The front is being written.
  std::deque<std::string> queue_;

  http::request_parser<http::empty_body> request_;
  ws::response_type response_;
  std::string host_;
  std::string target_;
};

std::shared_ptr<Loop::Connection> Loop::State::add(TcpSocket socket) {
  ++last_id;
  return connections[last_id] = std::make_shared<Connection>(*this, last_id, std::move(socket));
}

size_t Loop::State::count_upgraded() const {
  return std::count_if(connections.begin(), connections.end(),
                       [](const auto& entry) { return entry.second->upgraded(); });
}

// Dropping the oldest rather than refusing the newest keeps idle sockets from locking everyone out.
void Loop::State::make_room_for_handshake() {
  if (connections.size() - count_upgraded() < limits.connections) return;
  for (const auto& [id, connection] : connections) {
    if (!connection->upgraded()) return connection->drop("too many handshakes are under way");
  }
}

void Loop::State::accept() {
  acceptor.async_accept([this](ErrorCode error, TcpSocket socket) {
    if (error) {
      // Probably out of descriptors, which accepting again at once would not cure.
      accept_retry.expires_after(kAcceptRetry);
      return accept_retry.async_wait([this](ErrorCode) { accept(); });
    }
    make_room_for_handshake();
    add(std::move(socket))->serve();
    accept();
  });
}

void Loop::State::await_signal() {
  signals.async_wait([this](ErrorCode error, int) {
    if (error) return;
    await_signal();
    handler.on_signal();
  });
}

Loop::Loop(Handler& handler, const Limits& limits, TlsContext tls)
    : state_(std::make_unique<State>(handler, limits)) {
  if (tls) state_->tls.emplace(tls.release());
}

Loop::~Loop() = default;

Address Loop::listen(const Address& address) {
  const SocketAddress resolved = resolve(address).front();
  Tcp::endpoint endpoint;
  std::memcpy(endpoint.data(), resolved.get(), resolved.size);
  auto& acceptor = state_->acceptor;
  ErrorCode error;
  acceptor.open(endpoint.protocol(), error);
  if (!error) acceptor.set_option(TcpSocket::reuse_address(true), error);
  if (!error) acceptor.bind(endpoint, error);
  if (!error) acceptor.listen(TcpSocket::max_listen_connections, error);
  if (error) throw Failure(concat("cannot listen on ", address.to_string(), ": ", error.message()));
  state_->accept();
  return {address.host, acceptor.local_endpoint().port()};
}

ConnectionId Loop::connect(const Address& address, const std::string& target, bool tls) {
  state_->add(TcpSocket(state_->io))->connect(address, target, tls);
  return state_->last_id;
}

bool Loop::send(ConnectionId id, std::string text) {
  const auto found = state_->connections.find(id);
  return found != state_->connections.end() && found->second->send(std::move(text));
}

void Loop::close(ConnectionId id) {
  const auto found = state_->connections.find(id);
  if (found != state_->connections.end()) std::shared_ptr(found->second)->close("we closed the connection");
}

size_t Loop::connection_count() const {
  return state_->connections.size();
}

void Loop::catch_signals(std::initializer_list<int> signals) {
  for (const int signal : signals) state_->signals.add(signal);
  state_->await_signal();
}

void Loop::run_one(Instant deadline) {
  const auto keep_waiting = asio::make_work_guard(state_->io);
  state_->io.restart();
  state_->io.run_one_until(deadline);
}

}  // namespace pssp::websocket
