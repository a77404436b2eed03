#pragma once

#include <string>

// The commands that back up, check, salvage and restore a database. The first two return the exit status.
namespace pssp::commands {

// An empty `output` means a new name in the configuration's backup folder.
int backup(const std::string& config_path, const std::string& output);

// These two read `file`, or if that is empty the configuration's database.
int verify(const std::string& config_path, const std::string& file);
void salvage(const std::string& config_path, const std::string& file, const std::string& output);

void restore(const std::string& config_path, const std::string& from);

}  // namespace pssp::commands
