#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace pssp::cli {

struct CallFlags {
  std::string profile;
  std::string topic;
  std::optional<std::string> message;
  std::string file;  // "-" for standard input.
  std::string reply_topic;
  std::vector<std::string> headers;  // NAME=VALUE
  uint32_t timeout_seconds = 10;
  std::string format = "raw";
};

// Sends a command, and prints the reply.
void call(const CallFlags& flags);

}  // namespace pssp::cli
