#pragma once

#include <functional>

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

inline constexpr uint64_t kApplicationId = 0x50535350;  // "PSSP"
inline constexpr uint64_t kSchemaVersion = 3;
inline constexpr uint64_t kFirstVersionWithLog = 2;
inline constexpr uint64_t kFirstVersionWithFolder = 3;

// Throws a Failure, having changed nothing, if the file is not ours or is from a newer release.
void check_schema(Database& database);

bool has_table(Database& database, std::string_view name);

// Gives the database its key, unless it has one, inside a transaction. A database of version 2 may be given
// its key early, and stays fit for the release that wrote it.
LogKey choose_log_key(Database& database);

// Brings the tables of an empty or older database up to `version`, in one transaction for each step. Messages
// of version 2 are dropped: `move_messages` is called just before, when both versions' tables exist.
void migrate(Database& database, uint64_t version = kSchemaVersion,
             const std::function<void()>& move_messages = {});

}  // namespace pssp::store
