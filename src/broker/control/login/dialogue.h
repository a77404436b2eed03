#pragma once

#include <optional>
#include <string>

#include "broker/config/config.h"
#include "broker/messages/control_link.h"

namespace pssp::control {

struct Credentials {
  std::string client_id;  // Empty if the client has named nobody who could exist.
  // The principal that is meant if the first does not have this username. Usually empty.
  std::string other_client_id;
  std::string username;
  std::string password;
};

// The words of one protocol's login: what it reads from CONNECT, and what it answers. It has no socket or
// clock.
class Dialogue {
 public:
  Dialogue() = default;
  Dialogue(const Dialogue&) = delete;
  Dialogue& operator=(const Dialogue&) = delete;
  virtual ~Dialogue() = default;

  // Returns nothing until CONNECT has arrived whole, or cannot be right. A good one is wiped and taken off
  // `opened`.
  virtual std::optional<wire::OrError<Credentials>> read_connect(ByteBuffer& opened) = 0;
  // Whether a client may go on sending before it has its CONNACK.
  virtual bool allows_early_input() const = 0;

  // Adds the protocol's part to the request for a verified principal, or refuses the login.
  [[nodiscard]] virtual std::optional<wire::Error> complete_admit(messages::Admit& admit,
                                                                  const config::Config& config) = 0;
  // Adds the keepalive, the greeting and the protocol's own terms. The other terms are set.
  virtual void complete_adopt(messages::Adopt& adopt, std::optional<uint64_t> last_publish_id) = 0;

  // Appends what tells the client of `error`, which may be nothing.
  virtual void append_refusal(ByteBuffer& out, const wire::Error& error) const = 0;
  // Adds the protocol's fields to those that name the client in the log.
  virtual void describe(json::Object& /*fields*/) const {}
};

}  // namespace pssp::control
