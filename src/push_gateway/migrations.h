#pragma once

#include "push_gateway/postgres.h"

namespace pssp::push_gateway {

// Brings the schema up to date in one transaction, and returns how many steps that took. Replicas may race.
size_t migrate(Connection& connection);

// Throws a DatabaseError that names the remedy unless the schema is this program's.
void require_current_schema(Connection& connection);

}  // namespace pssp::push_gateway
