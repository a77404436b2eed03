#include "broker/control/metrics/metrics_listener.h"

#include <http_parser.h>

#include "broker/control/listening.h"
#include "broker/control/metrics/metrics.h"
#include "common/base/text.h"

namespace pssp::control {
namespace {

constexpr size_t kMaxHttpConnections = 64;
constexpr size_t kMaxHttpRequestBytes = 16 * kKiB;
// For the request, and again for the response.
constexpr std::chrono::seconds kHttpTimeout{10};

}  // namespace

class HttpPeer final : public Peer {
 public:
  HttpPeer(Context& context, Arrival arrival) : Peer(context, std::move(arrival)) {
    http_parser_init(&parser_, HTTP_REQUEST);
    parser_.data = this;
    deadline_.set(context.now() + kHttpTimeout, [this] { close(); });
  }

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
    if (wanted == "/metrics") return respond(HTTP_STATUS_OK, render_metrics(context_));
    if (wanted == "/healthz") return respond(HTTP_STATUS_OK, "ok\n");
    if (wanted != "/readyz") return respond(HTTP_STATUS_NOT_FOUND, "try /metrics, /healthz or /readyz\n");
    const std::optional<std::string> reason = why_not_ready(context_);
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

  http_parser parser_{};
  std::string url_;
  size_t allowance_ = kMaxHttpRequestBytes;
};

MetricsListener::MetricsListener(Context& context) : context_(context) {
  if (!context.config().metrics_bind) return;
  acceptor_ =
      start_listening(context, "metrics", *context.config().metrics_bind,
                      [this](UniqueFd socket, const auto& from) { on_accepted(std::move(socket), from); });
}

void MetricsListener::on_accepted(UniqueFd socket, const SocketAddress& from) {
  // A scrape takes a moment, so the oldest connection is the likeliest to be idle.
  peers_.sweep();
  if (peers_.size() >= kMaxHttpConnections) peers_.oldest().close();
  peers_.add(context_, std::move(socket), from);
}

}  // namespace pssp::control
