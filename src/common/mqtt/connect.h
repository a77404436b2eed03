#pragma once

#include <optional>
#include <string_view>

#include "common/mqtt/packets.h"
#include "common/mqtt/replies.h"

// Parses the first packet of a connection. The result is views into the stream.
namespace pssp::mqtt {

struct ConnectWill {
  std::string_view topic;  // It has passed check_topic().
  std::string_view payload;
  uint8_t qos = 0;
  bool retain = false;
  MessageProperties properties;
  uint32_t delay_seconds = 0;
};

struct Connect {
  // Set as soon as the protocol is known, so also with most faults. Without it, no CONNACK may be sent.
  std::optional<Recipient> recipient;
  // The size of the packet. It is 0, and the members below are unset, until all of it has arrived.
  size_t packet_bytes = 0;

  bool clean_start = false;
  uint16_t keep_alive_seconds = 0;
  uint32_t session_expiry_seconds = 0;  // For Clean Session 0 of 3.1.1, kNeverExpires.
  uint16_t receive_maximum = UINT16_MAX;
  std::string_view client_identifier;  // Empty if the server is to assign one.
  std::optional<ConnectWill> will;
  std::string_view user_name;
  std::string_view password;
};

// `stream` is all that the client has sent so far, and `out` is fresh. What cannot be the start of a CONNECT
// is a fault at once.
[[nodiscard]] MaybeFault parse_connect(std::string_view stream, Connect& out);

}  // namespace pssp::mqtt
