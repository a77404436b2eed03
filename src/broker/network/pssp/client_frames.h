#pragma once

#include <optional>

#include "common/wire/frame.h"

namespace pssp::network {

// What a header must satisfy after CONNACK.
struct FrameRule {
  std::string_view name;
  uint8_t allowed_flags;
  size_t max_body_bytes;
};

// Returns nothing for a type that a client may not send in a session.
inline std::optional<FrameRule> rule_for(wire::FrameType type, size_t max_payload_bytes) {
  using namespace wire;
  switch (type) {
    case FrameType::publish:
      return {{"PUBLISH", flag::kQos1 | flag::kHeaders | flag::kExpiry | flag::kRetained,
               max_payload_bytes + kMaxPublishOverheadBytes}};
    case FrameType::msgack:
      return {{"MSGACK", 0, kMaxControlFrameBytes}};
    case FrameType::msgnack:
      return {{"MSGNACK", flag::kNotAttempted, kMaxControlFrameBytes}};
    case FrameType::msgwait:
      return {{"MSGWAIT", 0, kMaxControlFrameBytes}};
    case FrameType::subscribe:
      return {{"SUBSCRIBE", 0, kMaxControlFrameBytes}};
    case FrameType::unsubscribe:
      return {{"UNSUBSCRIBE", 0, kMaxControlFrameBytes}};
    case FrameType::request:
      return {{"REQUEST", 0, kMaxControlFrameBytes}};
    case FrameType::ping:
      return {{"PING", 0, kMaxControlFrameBytes}};
    case FrameType::disconnect:
      return {{"DISCONNECT", 0, kMaxControlFrameBytes}};
    default:
      return std::nullopt;
  }
}

}  // namespace pssp::network
