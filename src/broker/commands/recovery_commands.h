#pragma once

#include <string>

// The commands that check, salvage and restore a database. The first returns the exit status.
namespace pssp::commands {

// These two read `file`, or if that is empty the configuration's database.
int verify(const std::string& config_path, const std::string& file);
void salvage(const std::string& config_path, const std::string& file, const std::string& output);

void restore(const std::string& config_path, const std::string& from);

}  // namespace pssp::commands
