#pragma once

#include <memory>

#include "common/mqtt/refusals.h"
#include "common/wire/error.h"

namespace pssp::network {

// Why a packet ends its connection: the reason for DISCONNECT, and the error for its text and for the log.
struct MqttClosing {
  mqtt::Reason reason;
  wire::Error error;
};

// Null if the connection stays. It is a pointer so that returning nothing costs nothing.
using MaybeClosing = std::unique_ptr<MqttClosing>;

[[gnu::noinline]] inline MaybeClosing close_for(const mqtt::Fault& fault) {
  return std::make_unique<MqttClosing>(
      MqttClosing{fault.reason, wire::make_error(mqtt::code_for(fault.reason), std::string(fault.text))});
}

inline MaybeClosing close_for(wire::Error error) {
  const mqtt::Reason reason = mqtt::reason_for(mqtt::PacketType::disconnect, error.code);
  return std::make_unique<MqttClosing>(MqttClosing{reason, std::move(error)});
}

}  // namespace pssp::network
