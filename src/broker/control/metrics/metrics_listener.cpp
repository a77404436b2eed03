#include "broker/control/metrics/metrics_listener.h"

#include <http_parser.h>

#include "common/base/text.h"

namespace pssp::control {
namespace {

constexpr size_t kMaxHttpConnections = 64;
// So that a scrape among a crowd of silent connections has several turns in which to be read.
constexpr size_t kHttpAcceptsPerTurn = kMaxHttpConnections / 8;
constexpr size_t kMaxHttpRequestBytes = 16 * kKiB;
// For the request, and again for the response.
constexpr std::chrono::seconds kHttpTimeout{10};

}  // namespace

class HttpPeer final : public Peer {
 public:
  HttpPeer(const PeerHost& host, Arrival arrival, const MetricsListener::Pages& pages)
      : Peer(host, std::move(arrival)), pages_(pages) {
    http_parser_init(&parser_, HTTP_REQUEST);
    parser_.data = this;
    deadline_.set(kHttpTimeout, [this] { close(); });
  }

  bool is_sending() const { return socket_->unsent_bytes() > 0; }

 private:
  static int on_url(http_parser* parser, const char* bytes, size_t size) {
    static_cast<HttpPeer*>(parser->data)->url_.append(bytes, size);
    return 0;
  }

  // Nothing here takes a body, so the request is over.
  static int on_headers_complete(http_parser* parser) {
    http_parser_pause(parser, 1);
    return 0;
  }

  void on_input(std::string_view bytes) override {
    static constexpr http_parser_settings kCallbacks{.on_url = on_url,
                                                     .on_headers_complete = on_headers_complete};
    bytes = bytes.substr(0, allowance_);
    allowance_ -= bytes.size();
    http_parser_execute(&parser_, &kCallbacks, bytes.data(), bytes.size());
    if (HTTP_PARSER_ERRNO(&parser_) == HPE_PAUSED) return route();
    if (HTTP_PARSER_ERRNO(&parser_) != HPE_OK) return respond(HTTP_STATUS_BAD_REQUEST, "this is not HTTP\n");
    if (allowance_ == 0) respond(HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "the request is over 16 KiB\n");
  }

  void on_hangup(int /*error*/) override { close(); }

  std::string_view path() const {
    http_parser_url parts{};
    if (http_parser_parse_url(url_.data(), url_.size(), 0, &parts) != 0) return {};
    return std::string_view(url_).substr(parts.field_data[UF_PATH].off, parts.field_data[UF_PATH].len);
  }

  void route() {
    if (parser_.method != HTTP_GET && parser_.method != HTTP_HEAD) {
      return respond(HTTP_STATUS_METHOD_NOT_ALLOWED, "only GET and HEAD are served\n");
    }
    const std::string_view wanted = path();
    if (wanted == "/metrics") return respond(HTTP_STATUS_OK, pages_.metrics());
    if (wanted == "/healthz") return respond(HTTP_STATUS_OK, "ok\n");
    if (wanted != "/readyz") return respond(HTTP_STATUS_NOT_FOUND, "try /metrics, /healthz or /readyz\n");
    const std::optional<std::string> reason = pages_.why_not_ready();
    respond(reason ? HTTP_STATUS_SERVICE_UNAVAILABLE : HTTP_STATUS_OK, reason.value_or("ok") + '\n');
  }

  void respond(http_status status, std::string_view body) {
    ByteBuffer& out = socket_->output();
    out.append(concat("HTTP/1.1 ", static_cast<int>(status), ' ', http_status_str(status),
                      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: ",
                      body.size(), "\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"));
    if (parser_.method != HTTP_HEAD) out.append(body);
    finish(kHttpTimeout);
  }

  const MetricsListener::Pages& pages_;
  http_parser parser_{};
  std::string url_;
  size_t allowance_ = kMaxHttpRequestBytes;
};

MetricsListener::MetricsListener(const PeerHost& host, Pages pages)
    : pages_(std::move(pages)), peers_(host, addresses_, stage::kMetrics) {
  if (!host.config().metrics_bind) return;
  socket_.emplace(host.loop, "metrics", *host.config().metrics_bind,
                  [this](UniqueFd socket, const auto& from) { on_accepted(std::move(socket), from); });
}

void MetricsListener::poll() {
  peers_.sweep();
  accepted_this_turn_ = 0;
  if (socket_) socket_->set_accepting(true);
}

void MetricsListener::on_accepted(UniqueFd socket, const SocketAddress& from) {
  std::optional<Arrival> arrival = peers_.receive(std::move(socket), from);
  if (!arrival) return;
  if (peers_.size() >= kMaxHttpConnections) {
    // A scrape takes a moment, so the oldest connection is the likeliest to be idle.
    HttpPeer* oldest = peers_.find_oldest([](const HttpPeer& peer) { return !peer.is_sending(); });
    if (oldest == nullptr) oldest = peers_.find_oldest([](const HttpPeer&) { return true; });
    oldest->close();
  }
  peers_.add(std::move(*arrival), pages_);
  ++accepted_this_turn_;
  if (accepted_this_turn_ == kHttpAcceptsPerTurn) socket_->set_accepting(false);
}

}  // namespace pssp::control
