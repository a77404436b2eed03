#pragma once

#include <string>

#include "pssp/profile.h"
#include "pssp/subscription.h"

// Arguments that several commands take. Bad ones throw.
namespace pssp::cli {

// From `path`, or else from PSSP_PROFILE. Remarks on a file that others can read.
Profile load_profile(const std::string& path);

// Each is NAME=VALUE.
Headers parse_headers(const std::vector<std::string>& texts);

// resume, latest, earliest, OFFSET, offset:OFFSET, time:UNIX_MILLISECONDS or 2024-05-01T12:00:00Z.
StartPosition parse_position(const std::string& text);

}  // namespace pssp::cli
