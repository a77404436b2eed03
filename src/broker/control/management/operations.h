#pragma once

#include <string>

#include "broker/config/config.h"
#include "broker/messages/management_requests.h"
#include "common/base/json.h"
#include "common/wire/error.h"

// Turns a management REQUEST into what the broker is to do about it (docs/management.md).
namespace pssp::management {

using Action = wire::OrError<messages::ManagementRequest>;

struct Decision {
  // The operation's name and target, for the audit trail. They are short and printable, whatever the request
  // held.
  std::string operation;
  std::string target;
  Action action;

  // Null if the request was refused, or is of another kind.
  template <typename Request>
  const Request* accepted() const {
    return std::get_if<Request>(std::get_if<messages::ManagementRequest>(&action));
  }
};

// Unix milliseconds. Throws json::Error for a number that looks like seconds, since as a time in 1970 it
// would silently do nothing.
std::optional<uint64_t> read_time(const json::Object& object, std::string_view member);

// Checks the request's shape, and then that it is within the service's entry.
Decision decide(const config::Service& service, const json::Object& request);

}  // namespace pssp::management
