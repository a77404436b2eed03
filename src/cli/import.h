#pragma once

#include <string>

#include "cli/fleet_file.h"

namespace pssp::cli {

struct ImportFlags {
  std::string file;
  std::string encoding = "UTF-8";
  FleetOptions fleet;
  std::string passwords_out;  // Empty for a dry run.
  bool dry_run = false;
};

// Creates the principals of a file that do not exist yet, once all of it has passed the broker's checks.
void import_fleet(ManagementClient& broker, const ImportFlags& flags, bool as_json);

}  // namespace pssp::cli
