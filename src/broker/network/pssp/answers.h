#pragma once

#include <span>

#include "broker/messages/core_messages.h"

// The persistence thread's events, in the words of PSSP.
namespace pssp::network {

// As many PUBACK frames as the receipts need.
void append_pubacks(ByteBuffer& out, std::span<const messages::Receipt> receipts);

json::Object suback_body(const messages::Subscribed& event);
json::Object gap_body(const messages::Gap& event);

}  // namespace pssp::network
