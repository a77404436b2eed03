#pragma once

#include "broker/persistence/store/database.h"
#include "broker/persistence/store/disk.h"

namespace pssp::store {

// Checks a database that has just been opened, starts writing to it, and brings it to this release's schema.
// What it refuses, it leaves as it was.
//
// Going from schema 2 to 3 has three steps, each of which a crash may cut short:
//   1. The database gets its key, which stamps the new folder. So a later attempt knows the folder as its
//   own.
//   2. All messages are copied to files, and then one commit switches over. Until that commit the database is
//      whole in schema 2, and a later attempt discards the files.
//   3. The database file is rewritten without the messages.
void bring_up_to_date(Database& database, Disk& disk, const Options& options);

}  // namespace pssp::store
