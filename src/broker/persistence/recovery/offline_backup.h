#pragma once

#include <string>

namespace pssp::recovery {

// Backs up a database that no broker has open, on the calling thread. The caller holds the Lock. A database
// of an earlier release keeps its schema, so that release can restore the backup. Returns whether all rows
// were sound.
bool back_up_offline(const std::string& sqlite_path, const std::string& output_path);

}  // namespace pssp::recovery
