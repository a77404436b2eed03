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

// Whether a length of time, such as 1h, is counted back from the present or on from it.
enum class Tense { past, future };

// now, 2024-05-01T12:00:00Z, time:UNIX_MILLISECONDS or a length of time. Returns Unix milliseconds.
uint64_t parse_time(const std::string& text, Tense tense);

// resume, latest, earliest, OFFSET, offset:OFFSET or a time in the past.
StartPosition parse_position(const std::string& text);
// now, OFFSET, offset:OFFSET or a time in the past.
EndPosition parse_end_position(const std::string& text);

}  // namespace pssp::cli
