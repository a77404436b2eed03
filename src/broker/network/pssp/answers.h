#pragma once

#include <span>

#include "broker/auth/principal.h"
#include "broker/messages/core_messages.h"

// The persistence thread's events, in the words of PSSP.
namespace pssp::network {

// The error for a publish of either QoS. `limit` is PublishRefused::limit.
wire::Error publish_error(messages::Verdict verdict, const auth::Principal& publisher, uint32_t limit = 0);

// As many PUBACK frames as the receipts need.
void append_pubacks(ByteBuffer& out, std::span<const messages::Receipt> receipts);

json::Object suback_body(const messages::Subscribed& event);
json::Object gap_body(const messages::Gap& event);

}  // namespace pssp::network
