#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/mqtt/replies.h"

// What an MQTT login has learnt from CONNECT, for the persistence thread and for the session's core.
namespace pssp::messages {

// The login has checked its topic and headers, and that the principal as verified may publish it.
struct Will {
  std::string content;  // As wire::Content::encoded.
  bool has_headers = false;
  uint8_t qos = 0;
  bool retain = false;
  uint32_t expiry_seconds = 0;  // From when it is published. 0 for none.
  uint32_t delay_seconds = 0;
};

// Both threads are told the same.
struct MqttTerms {
  mqtt::Recipient recipient;
  // Never empty, since the login assigns one. It is UTF-8 without U+0000, and may hold control characters.
  std::string client_identifier;
  // A hash of the principal's client ID and the Client Identifier, which is the same after a restart. Never
  // 0.
  uint64_t origin = 0;
  bool clean_start = true;
  // 0 for a passing session. It has been cut to unused_cursor_seconds.
  uint32_t session_expiry_seconds = 0;
  // How many deliveries at QoS 1 and 2 may be unanswered: the lower of Receive Maximum and max_inflight.
  uint16_t window = 1;
  uint16_t group_window = 16;  // How many of them one subscription in a group may have.
};

// The MQTT part of an Admit.
struct MqttAdmit {
  MqttTerms terms;
  std::optional<Will> will;
};

}  // namespace pssp::messages
