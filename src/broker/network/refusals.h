#pragma once

#include "broker/auth/packed_principal.h"
#include "broker/messages/core_messages.h"

// Why a client does not get what it asked for, in the words that every protocol starts from.
namespace pssp::network {

// The error for a publish of any QoS. `limit` is PublishRefused::limit.
wire::Error publish_error(messages::Verdict verdict, const auth::PackedPrincipal& publisher,
                          uint32_t limit = 0);

inline bool is_found_by_core(messages::Verdict verdict) {
  using enum messages::Verdict;
  return verdict == invalid_topic || verdict == not_authorized || verdict == reserved_header;
}

std::string_view to_string(messages::Gap::Reason reason);

}  // namespace pssp::network
