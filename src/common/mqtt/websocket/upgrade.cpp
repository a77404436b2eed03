#include "common/mqtt/websocket/upgrade.h"

#include <absl/strings/ascii.h>

#include "common/base/encoding.h"
#include "common/base/text.h"
#include "common/crypto/primitives.h"

namespace pssp::mqtt {
namespace {

constexpr std::string_view kAcceptSuffix = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
constexpr size_t kNonceBytes = 16;
// From on_headers_complete, this makes http_parser stop after the empty line, whatever the fields announce.
constexpr int kNothingFollows = 2;

bool list_has(std::string_view list, std::string_view token) {
  while (true) {
    const size_t comma = list.find(',');
    if (trim(list.substr(0, comma)) == token) return true;
    if (comma == std::string_view::npos) return false;
    list.remove_prefix(comma + 1);
  }
}

}  // namespace

WebSocketUpgrade::WebSocketUpgrade() {
  http_parser_init(&parser_, HTTP_REQUEST);
  parser_.data = this;
}

WebSocketUpgrade::Progress WebSocketUpgrade::receive(std::string_view& bytes) {
  static constexpr http_parser_settings kCallbacks{.on_header_field = on_field_name,
                                                   .on_header_value = on_field_value,
                                                   .on_headers_complete = on_fields_complete};
  // To http_parser, no bytes mean the end of the stream.
  if (bytes.empty()) return Progress::incomplete;
  const size_t taken =
      http_parser_execute(&parser_, &kCallbacks, bytes.data(), std::min(bytes.size(), allowance_));
  bytes.remove_prefix(taken);
  allowance_ -= taken;
  if (HTTP_PARSER_ERRNO(&parser_) != HPE_OK) {
    return refuse(HTTP_STATUS_BAD_REQUEST, "this is not HTTP, and this listener serves MQTT over WebSocket");
  }
  if (is_complete_) return answer();
  if (allowance_ == 0)
    return refuse(HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE, "the request is over 16 KiB");
  return Progress::incomplete;
}

int WebSocketUpgrade::on_field_name(http_parser* parser, const char* bytes, size_t size) {
  auto& self = *static_cast<WebSocketUpgrade*>(parser->data);
  if (self.has_value_) self.keep_field();
  self.name_.append(bytes, size);
  return 0;
}

int WebSocketUpgrade::on_field_value(http_parser* parser, const char* bytes, size_t size) {
  auto& self = *static_cast<WebSocketUpgrade*>(parser->data);
  self.has_value_ = true;
  self.value_.append(bytes, size);
  return 0;
}

int WebSocketUpgrade::on_fields_complete(http_parser* parser) {
  auto& self = *static_cast<WebSocketUpgrade*>(parser->data);
  self.keep_field();
  self.is_complete_ = true;
  return kNothingFollows;
}

void WebSocketUpgrade::keep_field() {
  absl::AsciiStrToLower(&name_);
  std::string* const kept = name_ == "host"                     ? &host_
                            : name_ == "upgrade"                ? &upgrade_
                            : name_ == "connection"             ? &connection_
                            : name_ == "sec-websocket-key"      ? &key_
                            : name_ == "sec-websocket-version"  ? &version_
                            : name_ == "sec-websocket-protocol" ? &protocols_
                                                                : nullptr;
  if (kept != nullptr) *kept += concat(kept->empty() ? "" : ",", trim(value_));
  name_.clear();
  value_.clear();
  has_value_ = false;
}

WebSocketUpgrade::Progress WebSocketUpgrade::answer() {
  absl::AsciiStrToLower(&upgrade_);
  absl::AsciiStrToLower(&connection_);
  if (parser_.method != HTTP_GET || parser_.http_major != 1 || parser_.http_minor < 1 || host_.empty()) {
    return refuse(HTTP_STATUS_BAD_REQUEST, "a WebSocket begins with a GET of HTTP/1.1 that has a Host");
  }
  if (!list_has(upgrade_, "websocket") || !list_has(connection_, "upgrade")) {
    return refuse(HTTP_STATUS_BAD_REQUEST, "this listener serves only MQTT over WebSocket");
  }
  if (version_ != "13") return refuse(HTTP_STATUS_UPGRADE_REQUIRED, "Sec-WebSocket-Version must be 13");
  if (from_base64(key_).value_or("").size() != kNonceBytes) {
    return refuse(HTTP_STATUS_BAD_REQUEST, "Sec-WebSocket-Key must be 16 bytes in base64");
  }
  if (!list_has(protocols_, "mqtt"))
    return refuse(HTTP_STATUS_BAD_REQUEST, "Sec-WebSocket-Protocol must offer mqtt");
  response_ = concat(
      "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: "
      "Upgrade\r\nSec-WebSocket-Accept: ",
      to_base64(as_view(crypto::sha1(concat(key_, kAcceptSuffix)))),
      "\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n");
  return Progress::accepted;
}

WebSocketUpgrade::Progress WebSocketUpgrade::refuse(http_status status, std::string_view why) {
  error_ = why;
  const std::string_view connection =
      status == HTTP_STATUS_UPGRADE_REQUIRED
          ? "Upgrade, close\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13"
          : "close";
  response_ = concat("HTTP/1.1 ", static_cast<int>(status), ' ', http_status_str(status),
                     "\r\nConnection: ", connection,
                     "\r\nContent-Type: text/plain\r\nContent-Length: ", why.size() + 1, "\r\n\r\n");
  if (parser_.method != HTTP_HEAD) response_ += concat(why, '\n');
  return Progress::refused;
}

}  // namespace pssp::mqtt
