#pragma once

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/disk.h"
#include "broker/persistence/store/row.h"

namespace pssp::store {

// Copies every message of schema 2 to new files, from `first_file` on, and describes them in the tables of
// schema 3. It runs inside the transaction that has both. Throws StorageFull, Damage or StorageError.
void move_messages(Database& database, Disk& disk, LogKey key, FileId first_file, const Options& options);

}  // namespace pssp::store
