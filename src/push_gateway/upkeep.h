#pragma once

#include "push_gateway/keyring.h"
#include "push_gateway/postgres.h"

namespace pssp::push_gateway {

// Deletes the rows that have expired, in short transactions. Replicas may run it at the same time.
void sweep(Database& database, uint64_t now);

// Seals every stored token anew that is not under the first key, and returns how many that were. Having done
// what it can, it throws a Failure if some token does not open.
size_t reseal_tokens(Database& database, const Keyring& token_keys);

}  // namespace pssp::push_gateway
