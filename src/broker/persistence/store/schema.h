#pragma once

#include "broker/persistence/store/database.h"

namespace pssp::store {

inline constexpr uint64_t kApplicationId = 0x50535350;  // "PSSP"
inline constexpr uint64_t kSchemaVersion = 2;

// Throws a Failure, having changed nothing, if the file is not ours or is from a newer release.
void check_schema(Database& database);

// Brings an empty or older database up to `version`, in one transaction for each step.
void migrate(Database& database, uint64_t version = kSchemaVersion);

}  // namespace pssp::store
