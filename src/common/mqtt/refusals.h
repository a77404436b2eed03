#pragma once

#include <string_view>

#include "common/mqtt/protocol.h"

// Translates between PSSP's error codes (wire::code) and MQTT's reason codes.
namespace pssp::mqtt {

// The reason that a packet of this type gives for `code`. It is always one that the standard allows there.
Reason reason_for(PacketType type, std::string_view code);

// The code under which a fault is logged and counted. It is static text.
std::string_view code_for(Reason reason);

}  // namespace pssp::mqtt
