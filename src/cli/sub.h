#pragma once

#include <cstdint>
#include <string>

namespace pssp::cli {

struct SubFlags {
  std::string profile;
  std::string filter;
  int qos = 1;
  std::string worker_id;
  std::string group;
  std::string from = "resume";
  std::string until;  // Empty for no end.
  bool retained = false;
  bool earliest_if_new = false;
  bool forget = false;
  std::string format = "text";
  uint64_t count = 0;  // 0 for no end.
  std::string exec;
  unsigned jobs = 1;
  bool reply = false;
};

// Returns after `count` messages, at `until`, or on SIGINT or SIGTERM once what has arrived is handled.
void sub(const SubFlags& flags);

}  // namespace pssp::cli
