#pragma once

#include <http_parser.h>

#include <string>
#include <string_view>

#include "common/base/bytes.h"

namespace pssp::mqtt {

// The server's side of a WebSocket's opening handshake (RFC 6455, 4.2), with the subprotocol "mqtt" and no
// extension. It does no I/O. Any path and any Origin are taken: a browser has no credentials that it would
// send by itself, so a foreign page gains nothing.
class WebSocketUpgrade {
 public:
  static constexpr size_t kMaxRequestBytes = 16 * kKiB;

  enum class Progress { incomplete, accepted, refused };

  WebSocketUpgrade();
  WebSocketUpgrade(const WebSocketUpgrade&) = delete;
  WebSocketUpgrade& operator=(const WebSocketUpgrade&) = delete;

  // Takes the request, cut anywhere, off the front of `bytes`. Call it only while the result is `incomplete`.
  Progress receive(std::string_view& bytes);

  // What to send, once the request is accepted or refused.
  const std::string& response() const { return response_; }
  // Why it was refused. It is static text.
  std::string_view error() const { return error_; }

 private:
  static int on_field_name(http_parser* parser, const char* bytes, size_t size);
  static int on_field_value(http_parser* parser, const char* bytes, size_t size);
  static int on_fields_complete(http_parser* parser);

  void keep_field();
  Progress answer();
  Progress refuse(http_status status, std::string_view why);

  http_parser parser_{};
  size_t allowance_ = kMaxRequestBytes;
  bool is_complete_ = false;

  // The field that is being read.
  std::string name_;
  std::string value_;
  bool has_value_ = false;

  // The fields that matter. The values of a repeated one are joined with commas (RFC 9110, 5.3).
  std::string host_;
  std::string upgrade_;
  std::string connection_;
  std::string key_;
  std::string version_;
  std::string protocols_;

  std::string response_;
  std::string_view error_;
};

}  // namespace pssp::mqtt
