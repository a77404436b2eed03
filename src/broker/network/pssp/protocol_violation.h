#pragma once

#include <stdexcept>

namespace pssp::network {

// A client's frame breaks the protocol. The session catches this, and ends with a fatal protocol_error that
// has what() in its message. It never leaves the session.
class ProtocolViolation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace pssp::network
