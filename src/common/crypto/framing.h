#pragma once

#include <string_view>

#include "common/base/byte_buffer.h"

namespace pssp::crypto {

// A layer of a Transport that lies between its encryption and the protocol's stream, as WebSocket does. Each
// method means what Transport's does. Once open() has failed it always fails, but the rest still works.
class Framing {
 public:
  Framing() = default;
  Framing(const Framing&) = delete;
  Framing& operator=(const Framing&) = delete;
  virtual ~Framing() = default;

  virtual bool open(std::string_view framed, ByteBuffer& stream) = 0;
  virtual void seal(std::string_view stream, ByteBuffer& framed) = 0;
  virtual void close(ByteBuffer& framed) = 0;

  virtual bool has_output() const = 0;
  // Empty until open() fails.
  virtual std::string_view error() const = 0;
  virtual bool closed_by_peer() const = 0;
};

}  // namespace pssp::crypto
