#pragma once

#include <string>

#include "common/base/json.h"
#include "pssp/error.h"

// The errors that the library adds to the protocol's.
namespace pssp::client {

namespace code {
inline constexpr const char* kCallFailed = "call_failed";
inline constexpr const char* kCertificateRejected = "certificate_rejected";
inline constexpr const char* kClosed = "closed";
inline constexpr const char* kConnectionFailed = "connection_failed";
inline constexpr const char* kConnectionLost = "connection_lost";
inline constexpr const char* kExpired = "expired";
inline constexpr const char* kGap = "gap";
inline constexpr const char* kHandlerFailed = "handler_failed";
inline constexpr const char* kInvalidConfiguration = "invalid_configuration";
inline constexpr const char* kPinMismatch = "pin_mismatch";
inline constexpr const char* kSpoolFailed = "spool_failed";
inline constexpr const char* kSpoolFull = "spool_full";
inline constexpr const char* kSpoolInUse = "spool_in_use";
inline constexpr const char* kTimeout = "timeout";
inline constexpr const char* kUnsupported = "unsupported";
inline constexpr const char* kWrongListener = "wrong_listener";
}  // namespace code

Error configuration_error(const std::string& message);
Error invalid_request(const std::string& message);
// `feature` is a name that the broker's CONNACK lacks.
Error unsupported(std::string_view feature);
Error closed_error();
Error forked_error();
// The broker sent something that breaks the protocol.
Error protocol_error(std::string_view detail);

// From the body of an ERROR, or the `error` of a RESPONSE. Throws json::Error.
Error broker_error(const json::Object& body);

}  // namespace pssp::client
