#pragma once

#include <string>
#include <variant>

#include "broker/auth/principal.h"
#include "broker/config/config.h"
#include "common/base/json.h"
#include "common/wire/error.h"

// Turns a management REQUEST into what the broker is to do about it (docs/management.md).
namespace pssp::management {

struct ProvisionPrincipal {
  auth::PrincipalSpec spec;
  bool keep_password = false;
  bool fail_if_exists = false;
};

struct DeletePrincipal {
  std::string client_id;
};

// An operation on the persistence thread's state.
struct Forward {
  json::Object request;
  bool waits_for_work = false;  // It is answered out of turn, so nothing may queue behind its answer.
};

struct Stats {};

struct ListConnections {
  std::string client_id;  // Empty for all.
  uint64_t after = 0;     // A connection ID.
  size_t limit = 0;
};

struct CloseConnection {
  uint64_t connection_id = 0;
};

// A wire::Error is a refusal.
using Action = std::variant<wire::Error, ProvisionPrincipal, DeletePrincipal, Forward, Stats, ListConnections,
                            CloseConnection>;

struct Decision {
  // These two are for the audit trail. They are short and printable, whatever the request held.
  std::string operation;
  std::string target;
  Action action;
};

// Checks the request's shape, and then that it is within the service's entry.
Decision decide(const config::Service& service, const json::Object& request);

}  // namespace pssp::management
