#pragma once

#include "common/base/bytes.h"
#include "common/crypto/primitives.h"

namespace pssp::push_gateway {

// SHA-256, in the form in which the gateway compares and stores it.
inline std::string digest(std::string_view bytes) {
  return std::string(as_view(crypto::sha256(bytes)));
}

}  // namespace pssp::push_gateway
