#pragma once

#include <string>
#include <string_view>

namespace pssp::network {

// What a session asks of whoever runs it.
class SessionHost {
 public:
  // The session has output or other work: advance it, and take its output, before this turn ends.
  virtual void attend() = 0;
  // Seals `frames` from where they are, and tells the send queue. It is asked only while no other output
  // waits to be sealed. Returns false if the frames have to be queued instead.
  virtual bool seal_at_once(std::string_view /*frames*/) { return false; }
  // Called once, when the session can no longer publish or receive. `reason` is static text.
  virtual void on_ended(std::string_view reason, std::string detail) = 0;

 protected:
  ~SessionHost() = default;
};

}  // namespace pssp::network
