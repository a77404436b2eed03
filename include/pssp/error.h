#pragma once

#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>

namespace pssp {

// Everything that the library throws or reports. what() is one line without secrets or control characters.
class Error : public std::runtime_error {
 public:
  // Each kind lists the codes that the library itself adds to the protocol's.
  enum class Kind {
    configuration,    // invalid_configuration: a profile, an option or a PSSP_ variable
    connection,       // connection_failed, connection_lost
    broker_identity,  // pin_mismatch, certificate_rejected, wrong_listener
    authentication,   // The credentials are wrong, or have been changed.
    not_authorized,
    invalid_request,  // unsupported: it needs a newer broker. Or a topic, size or member is wrong.
    taken_over,       // A newer connection has this subscription or producer ID.
    timeout,          // timeout
    closed,           // closed: close() came first.
    delivery,         // gap, handler_failed, expired
    other,            // call_failed, spool_full, spool_in_use, spool_failed; any other code of the broker.
  };

  Error(std::string code, const std::string& message,
        std::optional<std::chrono::milliseconds> retry_after = std::nullopt);

  Kind kind() const;
  // The protocol's error code, such as "publish_not_authorized", or one of those above.
  const std::string& code() const { return code_; }
  // Set when the broker invites a retry.
  std::optional<std::chrono::milliseconds> retry_after() const { return retry_after_; }
  bool retryable() const { return retry_after_ || kind() == Kind::connection; }

 private:
  std::string code_;
  std::optional<std::chrono::milliseconds> retry_after_;
};

}  // namespace pssp
